#include "qemu/decode/decoder.h"

#include <algorithm>

namespace tally::guest {
namespace {

u8 length_of(InstructionSet set, u32 bits) {
  switch (set) {
    case InstructionSet::cortex_m:
    case InstructionSet::t32: return is_wide_thumb(bits) ? 4 : 2;
    case InstructionSet::riscv32:
    case InstructionSet::riscv64: return field(bits, 1, 0) == 3 ? 4 : 2;
    default: return 4;
  }
}

// A Cortex-A or Cortex-R handler may select the task's stack pointer, push its registers, and select its own again, all
// before the plugin next sees the stack pointer. The access after the last decrease shows how far down it went.
void mark_saves_on_task_stack(std::span<Instruction> sequence) {
  if (std::ranges::count(sequence, StackWrite::replaced, &Instruction::stack_write) == 0) return;
  bool has_grown = false;
  Instruction* previous_save = nullptr;
  for (Instruction& instruction : sequence) {
    if (instruction.stack_write == StackWrite::replaced) {
      has_grown = false;
      previous_save = nullptr;
    }
    has_grown |= instruction.stack_change < 0;
    if (!has_grown || instruction.row.accesses == 0) continue;
    has_grown = false;
    instruction.saves_on_task_stack = true;
    if (previous_save != nullptr && !instruction.conditional) previous_save->saves_on_task_stack = false;
    previous_save = &instruction;
  }
}

}  // namespace

Architecture architecture_of(InstructionSet set) {
  switch (set) {
    case InstructionSet::cortex_m: return Architecture::thumb;
    case InstructionSet::t32:
    case InstructionSet::a32: return Architecture::arm;
    case InstructionSet::a64: return Architecture::aarch64;
    case InstructionSet::riscv32: return Architecture::riscv32;
    default: return Architecture::riscv64;
  }
}

Instruction undecoded(InstructionSet set, u64 address, u32 bits) {
  const u8 length = length_of(set, bits);
  return {.address = address, .bits = length == 2 ? bits & 0xffff : bits, .row = {.length = length}};
}

void decode(InstructionSet set, std::span<Instruction> sequence) {
  switch (set) {
    case InstructionSet::cortex_m:
    case InstructionSet::t32: decode_thumb(sequence, set == InstructionSet::cortex_m); break;
    case InstructionSet::a32: std::ranges::for_each(sequence, decode_a32); break;
    case InstructionSet::a64: std::ranges::for_each(sequence, decode_a64); break;
    case InstructionSet::riscv32:
    case InstructionSet::riscv64: decode_riscv(sequence, set == InstructionSet::riscv64); break;
  }
  for (Instruction& instruction : sequence) {
    instruction.row.branches = instruction.flow != Flow::next && instruction.flow != Flow::system_call;
    if (!instruction.conditional) continue;
    instruction.row.may_skip_accesses = true;
    instruction.row.undefined = false;
    // Only a transfer shows whether its condition held.
    const bool hides_change = !instruction.row.branches && instruction.stack_change != 0;
    if (hides_change && instruction.stack_write == StackWrite::fixed) instruction.stack_write = StackWrite::computed;
  }
  const Architecture architecture = architecture_of(set);
  if (architecture == Architecture::arm || architecture == Architecture::aarch64) mark_saves_on_task_stack(sequence);
}

}  // namespace tally::guest
