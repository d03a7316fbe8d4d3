#include "native/rewrite/sequences.h"

#include "binary/x86/opcodes.h"

namespace tally::rewrite {

using namespace x86;  // for the registers
using namespace opcodes;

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

template <typename Write>
void Sequences::with_flags_saved(const Write& write) {
  const u32 frame = writer_.frame_unknown();
  out().move_rsp(-TALLY_RED_ZONE);
  out().append({0x50, 0x9f, 0x0f, 0x90, 0xc0});  // push rax; lahf; seto al
  write();
  out().append({0x04, 0x7f, 0x9e, 0x58});  // add al, 127; sahf; pop rax
  out().move_rsp(TALLY_RED_ZONE);
  writer_.frame_as_at(frame);
}

void Sequences::count(u32 counter, Flags live) {
  if ((live & kFlagsOfIncrement) == 0) return increment({kCounter, counter}, {}, live);
  code_.flag_saving_counters++;
  with_flags_saved([&] { increment({kCounter, counter}); });
}

void Sequences::add_to_sums(i32 instructions, Register scratch) {
  if (job_.has(abi::kHasClock)) out().add(in_window(TALLY_WINDOW_CLOCK), instructions);
  if (!job_.has(abi::kHasStacks)) return;
  out().with_memory(narrow(kLoad), scratch, in_window(TALLY_WINDOW_NODE));
  out().add(in_window(TALLY_NODE_SELF, scratch), instructions);
}

void Sequences::charge(i32 instructions, Flags live, Register dead) {
  const bool needs_register = job_.has(abi::kHasStacks) && (dead == kNoRegister || (live != 0 && dead == rax));
  const auto on_stack = [&] {
    if (needs_register) out().push(r11);
    add_to_sums(instructions, needs_register ? r11 : dead);
    if (needs_register) out().pop(r11);
  };
  if (live != 0) return with_flags_saved(on_stack);
  if (!needs_register) return add_to_sums(instructions, dead);
  if (is_red_zone_live()) {
    const u32 frame = writer_.frame_unknown();
    out().move_rsp(-TALLY_RED_ZONE);
    on_stack();
    out().move_rsp(TALLY_RED_ZONE);
    return writer_.frame_as_at(frame);
  }
  out().with_memory(kStore, r11, at(rsp, -8));
  add_to_sums(instructions, r11);
  out().with_memory(kLoad, r11, at(rsp, -8));
}

void Sequences::charge_around_syscall(i32 instructions) {
  const auto add = [&](const Memory& sum) {
    out().with_memory(kLoad, r11, sum);
    out().with_memory(kLoadAddress, r11, at(r11, instructions));
    out().with_memory(kStore, r11, sum);
  };
  if (job_.has(abi::kHasClock)) add(in_window(TALLY_WINDOW_CLOCK));
  if (!job_.has(abi::kHasStacks)) return;
  out().with_memory(narrow(kLoad), rcx, in_window(TALLY_WINDOW_NODE));
  add(in_window(TALLY_NODE_SELF, rcx));
}

void Sequences::set_byte(u32 gs_offset, u8 value) {
  out().with_memory({0xc6, false}, 0, in_window(gs_offset));
  out().append({value});
}

void Sequences::set_variable(u32 address, u32 value) {
  out().with_memory(kStoreConstant, 0, at(kRip, 0));
  const u32 field = out().position() - sizeof(u32);
  out().append32(value);
  out().relative_at(field, sizeof value, {kOriginal, address});
}

void Sequences::long_no_op() { out().append({0x0f, 0x1f, 0x44, 0x00, 0x00}); }

void Sequences::touch(const Memory& word) {
  if (word.base == kRip || word.base == rsp) return;
  out().with_memory(kStore, r11, at(rsp, -8));
  out().with_memory(kLoad, r11, word);
  out().with_memory(kLoad, r11, at(rsp, -8));
}

void Sequences::push_original(u32 address) {
  out().push({kNumber, 0});
  swap_return(address);
}

void Sequences::swap_return(u32 address) {
  const cfg::Image& image = job_.program.image;
  if (!image.is_relocatable && image.base + address < (u64{1} << 31)) {
    out().with_memory(kStoreConstant, 0, at(rsp, 0));
    return out().append32(static_cast<u32>(image.base + address));
  }
  const Reference original{kOriginal, address};
  const i32 skipped = is_red_zone_live() ? TALLY_RED_ZONE : 0;
  if (skipped != 0) out().move_rsp(-skipped);
  out().push(rax);
  out().with_memory(kLoadAddress, rax, {.base = kRip}, &original);
  out().with_memory(kStore, rax, at(rsp, skipped + 8));
  out().pop(rax);
  if (skipped != 0) out().move_rsp(skipped);
}

void Sequences::call_routine(abi::Routine which, std::optional<Reference> argument) {
  const u32 frame = writer_.frame_unknown();
  out().move_rsp(-TALLY_RED_ZONE);
  if (argument) out().push(*argument);
  out().call(routine(which));
  writer_.frame_as_at(frame);
}

void Sequences::jump_to(abi::Routine which) { out().jump(kAlways, routine(which)); }

void Sequences::request(u8 kind, u32 argument) {
  call_routine(abi::Routine::request, Reference{kNumber, argument << 8 | kind});
}

// Looks the system call up in one of the window's tables, without changing the flags.
template <typename Write>
void Sequences::if_hooked(u32 table, const Write& write) {
  out().load_byte(rcx, in_window(TALLY_WINDOW_SYSCALL));
  out().load_byte(rcx, in_window(table, rcx));
  out().skip_if_rcx_is_zero(write);
}

void Sequences::before_syscall(std::optional<u64> number) {
  if (number) {
    out().with_memory(narrow(kStoreConstant), 0, in_window(TALLY_WINDOW_SYSCALL));
    out().append32(static_cast<u32>(TALLY_IN_SYSCALL + *number));
  } else {
    out().with_memory(narrow(kLoadAddress), rcx, at(rax, TALLY_IN_SYSCALL));
    out().with_memory(narrow(kStore), rcx, in_window(TALLY_WINDOW_SYSCALL));
  }
  if_hooked(TALLY_WINDOW_HOOKS_BEFORE, [&] {
    constexpr i32 kJumpSize = 5;
    out().with_memory(kLoadAddress, r11, at(kRip, kJumpSize));
    jump_to(abi::Routine::before_syscall);
  });
}

void Sequences::after_syscall() {
  if_hooked(TALLY_WINDOW_HOOKS_AFTER, [&] { request(TALLY_REQUEST_AFTER_SYSCALL); });
  out().with_memory(narrow(kStoreConstant), 0, in_window(TALLY_WINDOW_SYSCALL));
  out().append32(0);
}

void Sequences::commit_to_table(u32 block, Label otherwise) {
  const u32 table_index = job_.plan.blocks[block].taken;
  const cfg::JumpTable& table = job_.program.tables[table_index];
  // The long form of the constant, which the runtime sets to zero if the table changes.
  out().with_register({0x81}, kCompareExtension, table.operand.index);
  out().append32(static_cast<u32>(table.targets.size()));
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
