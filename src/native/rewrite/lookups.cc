#include "native/rewrite/lookups.h"

#include "binary/x86/opcodes.h"

namespace tally::rewrite {

using namespace x86;  // for the registers
using namespace opcodes;
using abi::SiteKind;

TargetOperand TargetOperand::below(i32 bytes) const {
  TargetOperand moved = *this;
  if (kind == in_memory && memory.base == rsp) moved.memory.displacement += bytes;
  return moved;
}

void Lookups::with_operand(Opcode opcode, u8 reg, const TargetOperand& operand) {
  if (operand.kind == TargetOperand::in_register) return out().with_register(opcode, reg, operand.reg);
  const Reference place{kOriginal, operand.address};
  out().with_memory(opcode, reg, operand.memory, operand.memory.base == kRip ? &place : nullptr);
}

u32 Lookups::add_site(u32 block, SiteKind kind, bool has_inline_slot) {
  code_.sites.push_back(abi::SiteOrigin{block & ((1U << 28) - 1), kind, has_inline_slot});
  return static_cast<u32>(code_.sites.size() - 1);
}

// With stacks the code for the first target is long, as is that for frames.
bool Lookups::gets_inline_slot(u32 block, SiteKind kind, Flags live) const {
  if (live != 0 || !job_.has(abi::kHasStacks)) return live == 0;
  return job_.plan.gets_long_code(block) && job_.plan.blocks[block].exit != abi::Exit::table &&
         (kind != SiteKind::call || !job_.has(abi::kSwapsReturns));
}

// What the lookup would do to the stack for the one kind of target that the runtime puts into the site itself.
void Lookups::follow_first_target(u32 block, SiteKind kind, u32 site) {
  const i32 step = job_.plan.steps[block].body;
  if (kind != SiteKind::jump) return frames_.open({block, {kSite, site}, step, 0, kind == SiteKind::tail_jump, true});
  if (step != 0) sequences_.charge(step, 0, kNoRegister);
}

//         cmp target, gs:[site.key]        other:  mov [rsp - 16], target
//         jne other                                mov dword [rsp - 24], site
//         add gs:[site.count], 1                   call probe
//         call gs:[site.destination]               jmp returned
//
// A jump leaves the same two words where they are after the call has pushed its own. A target in memory goes through
// r11.
void Lookups::quick_transfer(u32 block, SiteKind kind, const TargetOperand& target, Flags live, Label returned) {
  const bool is_call = kind == SiteKind::call && !job_.has(abi::kSwapsReturns);
  const i32 top = is_call ? -8 : 0;
  const bool is_loaded = target.kind == TargetOperand::in_memory;
  const Register reg = is_loaded ? r11 : target.reg;
  const bool has_inline_slot = gets_inline_slot(block, kind, live);
  // The site stands for the jump of the stub that a direct call goes past.
  const abi::Block& source = job_.plan.blocks[block];
  const u32 site = add_site(source.exit == abi::Exit::call ? source.taken : block, kind, has_inline_slot);
  const abi::Routine probe = live != 0                                          ? abi::Routine::probe_keeping_flags
                             : job_.has_steps() || job_.has(abi::kSwapsReturns) ? abi::Routine::probe_and_adjust
                                                                                : abi::Routine::probe;
  const auto look_up = [=, this] {
    out().with_memory(kStore, reg, at(rsp, top - 8));
    if (is_loaded) out().with_memory(kLoad, r11, at(rsp, top - 24));
    out().with_memory(narrow(kStoreConstant), 0, at(rsp, top - 16));
    out().absolute({kSite, site});
    is_call ? out().call(routine(probe)) : sequences_.jump_to(probe);
  };

  if (is_loaded) {
    out().with_memory(kStore, r11, at(rsp, top - 24));
    with_operand(kLoad, r11, target);
  }
  if (!has_inline_slot) return look_up();
  const Label other = writer_.new_label(Place::side);
  sequences_.with_gs(kCompare, reg, {kSite, site});
  out().jump(kNotEqual, writer_.reference(other));
  if (is_loaded) out().with_memory(kLoad, r11, at(rsp, top - 24));
  sequences_.increment({kSite, site, TALLY_SLOT_COUNT});
  if (job_.has(abi::kHasStacks)) follow_first_target(block, kind, site);
  sequences_.with_gs(kTransfer, is_call ? kCallExtension : kJumpExtension, {kSite, site, TALLY_SLOT_DESTINATION});

  writer_.defer(other, [=, this, frame = writer_.frame()] {
    writer_.span(abi::Span::leaving, block);
    writer_.frame_as_at(frame);
    writer_.note("looks up and counts a target other than the site's first");
    look_up();
    if (!is_call) return;
    writer_.span(abi::Span::returned, block);
    writer_.jump(kAlways, returned);
  });
}

void Lookups::push_below_red_zone(const TargetOperand& target) {
  out().move_rsp(-TALLY_RED_ZONE);
  if (target.kind == TargetOperand::constant) return sequences_.push_original(target.address);
  with_operand(kTransfer, kPushExtension, target.below(TALLY_RED_ZONE));
}

void Lookups::pop_from_below_red_zone(const TargetOperand& place) {
  with_operand({0x8f, false}, 0, place.below(TALLY_RED_ZONE));
  out().move_rsp(TALLY_RED_ZONE);
}

void Lookups::careful_jump(u32 block, SiteKind kind, const TargetOperand& target) {
  const u32 frame = writer_.frame_unknown();
  push_below_red_zone(target);
  out().push({kSite, add_site(block, kind, false)});
  out().call(routine(abi::Routine::careful_jump));
  // The call never returns, but the address that it pushes must still lie in this span.
  out().append({0xcc});
  writer_.frame_as_at(frame);
}

void Lookups::convert_to_copy(u32 block, SiteKind kind, const TargetOperand& place) {
  const u32 frame = writer_.frame_unknown();
  push_below_red_zone(place);
  out().push({kSite, add_site(block, kind, false)});
  out().call(routine(abi::Routine::translate));
  pop_from_below_red_zone(place);
  writer_.frame_as_at(frame);
}

void Lookups::convert_to_original(const TargetOperand& place) {
  const u32 frame = writer_.frame_unknown();
  push_below_red_zone(place);
  sequences_.request(TALLY_REQUEST_TO_ORIGINAL);
  pop_from_below_red_zone(place);
  writer_.frame_as_at(frame);
}

void Lookups::compute_with_original(const Operands& operands) {
  const Opcode opcode = operands.operation == Operands::add        ? kAdd
                        : operands.operation == Operands::subtract ? kSubtract
                                                                   : kCompare;
  const u32 frame = writer_.frame_unknown();
  push_below_red_zone({.kind = TargetOperand::in_memory, .memory = operands.at[1].address});
  sequences_.request(TALLY_REQUEST_TO_ORIGINAL);
  out().with_memory(opcode, operands.at[0].reg, at(rsp, 0));
  out().move_rsp(TALLY_RED_ZONE + sizeof(u64));
  writer_.frame_as_at(frame);
}

}  // namespace tally::rewrite
