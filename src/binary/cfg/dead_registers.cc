#include "binary/cfg/dead_registers.h"

#include <bit>

namespace tally::cfg {
namespace {

using x86::Operands;

// `undecided` are the registers that have been neither read nor written on the way here.
RegisterSet dead_among(RegisterSet undecided, const Program& program, u32 index, u32 first, int budget) {
  if (index == kNone || undecided == 0 || budget <= 0) return 0;
  const Block& block = program.blocks[index];
  RegisterSet dead = 0;
  for (const x86::Instruction& instruction : program.instructions_of(block).subspan(first)) {
    if (budget-- <= 0 || instruction.has(x86::kUsesGs) || (instruction.has(x86::kPadding) && instruction.length == 1))
      return dead;
    const Operands operands = program.operands_of(instruction);
    const x86::Operand& to = operands.at[0];
    const bool is_whole = to.kind == x86::Operand::general_register && to.size >= 4;
    const bool is_zeroed = is_whole && operands.operation == Operands::exclusive_or && operands.at[1].is(to.reg);
    const bool is_loaded = is_whole && operands.operation >= Operands::mov && operands.operation <= Operands::lea;
    if (is_zeroed || (is_loaded && !operands.reads(to.reg))) dead |= undecided & (1U << to.reg);
    undecided &= ~(operands.registers_read | operands.registers_written);
    // `int 0x80` and the like read registers that no decoder lists.
    if (program.bytes_of(instruction)[0] == 0xcd) return dead;
  }
  const auto at = [&](u32 successor, RegisterSet among) {
    return dead_among(among, program, successor, 0, budget / 2);
  };
  switch (block.flow) {
    case x86::Flow::next: return dead | at(block.next, undecided);
    case x86::Flow::jump:
      return dead | (block.taken != kNone && !program.is_entry(block.taken) ? at(block.taken, undecided) : 0);
    case x86::Flow::branch: return dead | at(block.taken, at(block.next, undecided));
    default: return dead;
  }
}

}  // namespace

RegisterSet dead_registers_at(const Program& program, u32 block, u32 instruction, int look_ahead) {
  // The others may be needed by a landing pad, if an instruction on the way faults.
  return dead_among(kCallerSaved, program, block, instruction, look_ahead);
}

x86::Register dead_register_at(const Program& program, u32 block, u32 instruction) {
  const RegisterSet dead = dead_registers_at(program, block, instruction, kLookAhead);
  return dead != 0 ? static_cast<x86::Register>(std::countr_zero(dead)) : x86::kNoRegister;
}

}  // namespace tally::cfg
