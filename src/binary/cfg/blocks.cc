// Cuts the instructions into basic blocks and links them. A block is a run of neighbours in Program::instructions, so
// where instructions overlap each is a block of its own.
#include <algorithm>

#include "base/support/parallel.h"
#include "binary/cfg/passes.h"

namespace tally::cfg {
namespace {

using x86::Flow;
using x86::Instruction;

// `call next` is a push as far as control goes.
Flow flow_of(const Instruction& instruction) { return instruction.is_call_to_next() ? Flow::next : instruction.flow; }

void mark_leaders(Program& program) {
  const std::vector<Instruction>& code = program.instructions;
  for (const Function& function : program.functions) program.marks.set(function.address, kLeader);
  for (const u32 pad : program.image.landing_pads) program.marks.set(pad, kLeader);
  for (size_t i = 0; i < code.size(); i++) {
    const Instruction& instruction = code[i];
    if (instruction.has_target() && !instruction.is_call_to_next()) program.marks.set(instruction.target(), kLeader);
    if (program.marks.has(instruction.address, kAddressTaken | kInTable))
      program.marks.set(instruction.address, kLeader);
    if (i + 1 == code.size()) break;
    const bool is_same_kind = code[i + 1].has(x86::kGuess) == instruction.has(x86::kGuess);
    if (flow_of(instruction) == Flow::next && code[i + 1].address == instruction.end() && is_same_kind) continue;
    program.marks.set(code[i + 1].address, kLeader);
    if (instruction.goes_on()) program.marks.set(instruction.end(), kLeader);
  }
}

void cut(Program& program) {
  std::vector<Block>& blocks = program.blocks;
  u32 functions_begun = 0;
  for (u32 i = 0; i < program.instructions.size(); i++) {
    const Instruction& instruction = program.instructions[i];
    if (functions_begun < program.functions.size() &&
        program.functions[functions_begun].address == instruction.address) {
      program.functions[functions_begun++].first_block = static_cast<u32>(blocks.size());
    }
    if (program.marks.has(instruction.address, kLeader) || blocks.back().length == kMaxBlockLength) {
      blocks.push_back({.address = instruction.address,
                        .first = i,
                        .function = functions_begun - 1,
                        .is_guess = instruction.has(x86::kGuess)});
      program.functions[functions_begun - 1].end_block = static_cast<u32>(blocks.size());
    }
    blocks.back().length++;
    blocks.back().flow = flow_of(instruction);
  }
  blocks.shrink_to_fit();
}

void link(Program& program, const Function& function) {
  const std::span own =
      std::span(program.blocks).subspan(function.first_block, function.end_block - function.first_block);
  const auto block_at = [&](u32 address) {
    const auto near = std::ranges::lower_bound(own, address, {}, &Block::address);
    const bool is_own = near != own.end() && near->address == address;
    return is_own ? function.first_block + static_cast<u32>(near - own.begin()) : program.block_at(address);
  };
  for (Block& block : own) {
    const Instruction& last = program.last_of(block);
    if (block.flow != Flow::next && last.has_target()) block.taken = block_at(last.target());
    if (!last.goes_on()) continue;
    const auto following = static_cast<u32>(&block - program.blocks.data()) + 1;
    const bool follows = following < program.blocks.size() && program.blocks[following].address == last.end();
    block.next = follows ? following : block_at(last.end());
  }
}

void attach_tables(Program& program) {
  for (u32 i = 0; i < program.tables.size(); i++) {
    JumpTable& table = program.tables[i];
    for (u32& target : table.targets) target = program.block_at(target);
    Block& block = std::ranges::upper_bound(program.blocks, table.jump, {}, &Block::first)[-1];
    if (table.load < block.first) continue;
    block.table = i;
    if (table.operand.base == x86::kNoRegister) continue;
    // Another table may have added a way in between the loading of the address and its use.
    const auto loads_address = [&](const Instruction& instruction) {
      return instruction.has(x86::kRipRelative) && instruction.target() + table.operand.displacement == table.address;
    };
    table.base_is_known &= std::ranges::any_of(program.instructions_of(block), loads_address);
  }
}

// A function that nothing calls or refers to, and that jumps into the body of another, is that one's cold part.
// A function jumps into the body of its own cold part too, and that does not count. Linkers put cold parts first.
void find_unnamed_parts(Program& program) {
  for (const Block& block : program.blocks) {
    if (block.taken == kNone || block.flow == Flow::call || block.is_guess) continue;
    Function& function = program.functions[block.function];
    const Function& other = program.functions[program.blocks[block.taken].function];
    if (&other == &function || other.is_part || other.first_block == block.taken) continue;
    const bool has_callers = program.marks.has(function.address, kCalled) || program.can_escape(function);
    if (function.name.empty() && !has_callers) function.is_part = true;
  }
}

}  // namespace

void build_blocks(Program& program) {
  mark_leaders(program);
  cut(program);
  parallel_for(program.functions.size(), [&](size_t i) { link(program, program.functions[i]); });
  attach_tables(program);
  for (const u32 pad : program.image.landing_pads) {
    if (const u32 block = program.block_at(pad); block != kNone) program.blocks[block].is_landing_pad = true;
  }
  find_unnamed_parts(program);
}

}  // namespace tally::cfg
