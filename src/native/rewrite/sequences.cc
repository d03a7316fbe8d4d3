#include "native/rewrite/sequences.h"

#include "binary/x86/opcodes.h"

namespace tally::rewrite {
namespace {

using namespace x86;  // for the registers
using namespace opcodes;

Reference routine(abi::Routine which) { return {kRoutine, static_cast<u32>(which)}; }

}  // namespace

TargetOperand TargetOperand::below(i32 bytes) const {
  TargetOperand moved = *this;
  if (kind == in_memory && memory.base == rsp) moved.memory.displacement += bytes;
  return moved;
}

void Sequences::with_gs(Opcode opcode, u8 reg, Reference place, Memory memory) {
  memory.segment_prefix = kGsPrefix;
  out().with_memory(opcode, reg, memory, &place);
}

// `add` is a micro-op cheaper than `inc`, but changes the carry.
void Sequences::increment(Reference place, Memory memory, Flags live) {
  if ((live & kCarry) != 0) return with_gs(kIncrement, 0, place, memory);
  memory.segment_prefix = kGsPrefix;
  out().add(memory, 1, &place);
}

void Sequences::with_operand(Opcode opcode, u8 reg, const TargetOperand& operand) {
  if (operand.kind == TargetOperand::in_register) return out().with_register(opcode, reg, operand.reg);
  const Reference place{kOriginal, operand.address};
  out().with_memory(opcode, reg, operand.memory, operand.memory.base == kRip ? &place : nullptr);
}

void Sequences::count(std::optional<u32> counter, i32 clock_step, Flags live) {
  const bool saves_flags = (live & (clock_step != 0 ? kAllFlags : kFlagsOfIncrement)) != 0;
  const u32 frame = saves_flags ? writer_.frame_unknown() : 0;
  if (saves_flags) {
    code_.flag_saving_counters += counter ? 1 : 0;
    out().move_rsp(-TALLY_RED_ZONE);
    out().append({0x50, 0x9f, 0x0f, 0x90, 0xc0});  // push rax; lahf; seto al
  }
  if (counter) increment({kCounter, *counter}, {}, saves_flags ? 0 : live);
  if (clock_step != 0) out().add(in_window(TALLY_ARENA_CLOCK), clock_step);
  if (saves_flags) {
    out().append({0x04, 0x7f, 0x9e, 0x58});  // add al, 127; sahf; pop rax
    out().move_rsp(TALLY_RED_ZONE);
    writer_.frame_as_at(frame);
  }
}

void Sequences::set_byte(u32 gs_offset, u8 value) {
  out().with_memory({0xc6, false}, 0, in_window(gs_offset));
  out().append({value});
}

void Sequences::note_stack_switch() {
  out().with_memory(kStore, rsp, in_window(TALLY_THREAD_SWITCH_LOW));
  set_byte(TALLY_THREAD_SWITCHED, 1);
}

void Sequences::push_original(u32 address) {
  out().push(rax);
  swap_return(address);
}

void Sequences::swap_return(u32 address) {
  const cfg::Image& image = job_.program.image;
  if (!image.is_relocatable && image.base + address < (u64{1} << 31)) {
    out().with_memory(kStoreConstant, 0, at(rsp, 0));
    return out().append32(static_cast<u32>(image.base + address));
  }
  out().push(rax);
  with_operand(kLoadAddress, rax, {.memory = {.base = kRip}, .address = address});
  out().with_memory(kStore, rax, at(rsp, 8));
  out().pop(rax);
}

void Sequences::swapped_return(Flags live) {
  jump_to(live != 0 ? abi::Routine::swapped_return_keeping_flags : abi::Routine::swapped_return);
}

void Sequences::call_routine(abi::Routine which, std::optional<Reference> argument) {
  const u32 frame = writer_.frame_unknown();
  out().move_rsp(-TALLY_RED_ZONE);
  if (argument) {
    out().append({0x68});  // push
    out().absolute(*argument);
  }
  out().call(routine(which));
  writer_.frame_as_at(frame);
}

void Sequences::jump_to(abi::Routine which) { out().jump(kAlways, routine(which)); }

void Sequences::request(u8 kind, u32 argument) {
  call_routine(abi::Routine::request, Reference{kNumber, argument << 8 | kind});
}

u32 Sequences::reserve_in_area(u32 block, u32 size) {
  const auto first = static_cast<u32>(code_.sites.size());
  for (u32 reserved = 0; reserved < size; reserved += TALLY_SLOT_SIZE) add_site(block, abi::SiteKind::to_copy, false);
  return first;
}

u32 Sequences::add_site(u32 block, abi::SiteKind kind, bool has_inline_slot) {
  code_.sites.push_back(abi::SiteOrigin{block & ((1U << 28) - 1), kind, has_inline_slot});
  return static_cast<u32>(code_.sites.size() - 1);
}

//         cmp target, gs:[site.key]        other:  mov [rsp - 16], target
//         jne other                                mov dword [rsp - 24], site
//         add gs:[site.count], 1                   call probe
//         call gs:[site.destination]               jmp returned
//
// A jump leaves the same two words where they are after the call has pushed its own. A target in memory goes through
// r11. With live flags, every target is looked up.
void Sequences::quick_transfer(u32 block, abi::SiteKind kind, const TargetOperand& target, Flags live, Label returned) {
  const bool is_call = kind == abi::SiteKind::call && !job_.has(abi::kSwapsReturns);
  const i32 top = is_call ? -8 : 0;
  const bool is_loaded = target.kind == TargetOperand::in_memory;
  const Register reg = is_loaded ? r11 : target.reg;
  // The site stands for the jump of the stub that a direct call goes past.
  const abi::Block& source = job_.plan.blocks[block];
  const u32 site = add_site(source.exit == abi::Exit::call ? source.taken : block, kind, live == 0);
  const auto look_up = [=, this](abi::Routine probe) {
    out().with_memory(kStore, reg, at(rsp, top - 8));
    if (is_loaded) out().with_memory(kLoad, r11, at(rsp, top - 24));
    out().with_memory(narrow(kStoreConstant), 0, at(rsp, top - 16));
    out().absolute({kSite, site});
    is_call ? out().call(routine(probe)) : jump_to(probe);
  };

  if (is_loaded) {
    out().with_memory(kStore, r11, at(rsp, top - 24));
    with_operand(kLoad, r11, target);
  }
  if (live != 0) return look_up(abi::Routine::probe_keeping_flags);
  const Label other = writer_.new_label(Place::side);
  with_gs(kCompare, reg, {kSite, site});
  out().jump(kNotEqual, writer_.reference(other));
  if (is_loaded) out().with_memory(kLoad, r11, at(rsp, top - 24));
  increment({kSite, site, TALLY_SLOT_COUNT});
  with_gs(kTransfer, is_call ? kCallExtension : kJumpExtension, {kSite, site, TALLY_SLOT_DESTINATION});

  writer_.defer(other, [=, this, frame = writer_.frame()] {
    writer_.span(abi::Span::leaving, block);
    writer_.frame_as_at(frame);
    writer_.note("looks up and counts a target other than the site's first");
    look_up(job_.has(abi::kHasStacks | abi::kSwapsReturns) ? abi::Routine::probe_and_adjust : abi::Routine::probe);
    if (!is_call) return;
    writer_.span(abi::Span::returned, block);
    writer_.jump(kAlways, returned);
  });
}

void Sequences::push_site_and_call(u32 block, abi::SiteKind kind, const TargetOperand& target, abi::Routine which) {
  out().move_rsp(-TALLY_RED_ZONE);
  if (target.kind == TargetOperand::constant) {
    push_original(target.address);
  } else {
    with_operand(kTransfer, kPushExtension, target.below(TALLY_RED_ZONE));
  }
  out().append({0x68});  // push
  out().absolute({kSite, add_site(block, kind, false)});
  out().call(routine(which));
}

void Sequences::careful_jump(u32 block, abi::SiteKind kind, const TargetOperand& target) {
  const u32 frame = writer_.frame_unknown();
  push_site_and_call(block, kind, target, abi::Routine::careful_jump);
  // The call never returns, but the address that it pushes must still lie in this span.
  out().append({0xcc});
  writer_.frame_as_at(frame);
}

void Sequences::convert(u32 block, abi::SiteKind kind, const TargetOperand& place) {
  const u32 frame = writer_.frame_unknown();
  push_site_and_call(block, kind, place, abi::Routine::translate);
  with_operand({0x8f, false}, 0, place.below(TALLY_RED_ZONE));  // pop
  out().move_rsp(TALLY_RED_ZONE);
  writer_.frame_as_at(frame);
}

void Sequences::commit_to_table(u32 block, Label otherwise) {
  const u32 table_index = job_.plan.blocks[block].taken;
  const cfg::JumpTable& table = job_.program.tables[table_index];
  const auto size = static_cast<i32>(table.targets.size());
  out().with_constant(kCompareExtension, table.operand.index, size);
  out().jump(kAboveOrEqual, writer_.reference(otherwise));
  if (!table.base_is_known) {
    const Reference guard{kTableGuard, table_index};
    out().with_memory(kCompare, table.operand.base, {.base = kRip}, &guard);
    out().jump(kNotEqual, writer_.reference(otherwise));
  }
  increment({kCounter, job_.plan.first_table_counter(block)}, {.index = table.operand.index, .scale = 8});
}

void Sequences::load_from_shadow(const cfg::JumpTable& table, u32 table_index) {
  const Reference shadow{kTableShadow, table_index};
  if (table.load == table.jump) return out().with_memory(kTransfer, kJumpExtension, table.operand, &shadow);
  const Register destination = job_.program.operands_of(job_.program.instructions[table.load]).at[0].reg;
  out().with_memory(table.is_relative ? kSignExtend : kLoad, destination, table.operand, &shadow);
}

}  // namespace tally::rewrite
