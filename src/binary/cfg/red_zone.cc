#include "binary/cfg/red_zone.h"

#include <algorithm>
#include <utility>

namespace tally::cfg {
namespace {

using x86::Flow;

constexpr i64 kRedZoneSize = 128;

// Code that jumps into another function's body runs in the same frame.
void share_with_jump_targets(Program& program, const Block& block) {
  for (const u32 target : {block.taken, block.next}) {
    if (target == kNone || program.blocks[target].function == block.function) continue;
    Function& other = program.functions[program.blocks[target].function];
    // A tail call gives the red zone up, but hand-written code may run on into what looks like another function.
    other.uses_red_zone |= !program.is_entry(target) || block.flow == Flow::next;
  }
}

// No caller can rely on a function that makes calls, or that is bound at run time.
void share_with_callee(Program& program, u32 callee) {
  for (std::vector<u32> work{callee}; !work.empty();) {
    Function& function = program.functions[program.blocks[work.back()].function];
    work.pop_back();
    const std::span blocks =
        std::span(program.blocks).subspan(function.first_block, function.end_block - function.first_block);
    const auto makes_call = [](const Block& block) { return block.is_call() && !block.is_guess; };
    if (function.keeps_callers_red_zone || function.is_plt_stub || std::ranges::any_of(blocks, makes_call)) continue;
    function.keeps_callers_red_zone = function.uses_red_zone = true;
    for (const Block& block : blocks) {
      if (block.is_guess) continue;
      program.for_each_target(block, [&](u32 target) {
        if (!function.holds(target)) work.push_back(target);
      });
    }
  }
}

}  // namespace

void RedZoneLiveness::note(u32 block, const x86::Instruction& instruction, i64 depth) {
  if (depth > kRedZoneSize) return;
  words_.resize(function_.end_block - function_.first_block);
  Words& words = words_of(block);
  const auto word = static_cast<u16>(1U << (depth - 1) / sizeof(u64));
  const x86::Operands operands = program_.operands_of(instruction);
  const bool is_store = operands.operation == x86::Operands::mov && operands.at[0].kind == x86::Operand::memory &&
                        operands.at[0].size == sizeof(u64);
  if (is_store) {
    words.stored |= word;
  } else {
    words.live_in |= word & ~words.stored;
  }
}

void RedZoneLiveness::mark_calls() {
  for (bool has_changed = !words_.empty(); std::exchange(has_changed, false);) {
    for (u32 index = function_.end_block; index-- > function_.first_block;) {
      Block& block = program_.blocks[index];
      u16 live_out = 0;
      program_.for_each_target(block, [&](u32 target) {
        if (function_.holds(target) && (!block.is_call() || target == block.next)) live_out |= words_of(target).live_in;
      });
      block.keeps_red_zone = block.flow == Flow::call && live_out != 0;
      Words& words = words_of(index);
      const u16 live_in = words.live_in | (live_out & ~words.stored);
      has_changed |= std::exchange(words.live_in, live_in) != live_in;
    }
  }
}

void share_red_zones(Program& program) {
  for (const Block& block : program.blocks) {
    if (!program.functions[block.function].uses_red_zone) continue;
    if (block.flow != Flow::call) share_with_jump_targets(program, block);
    if (block.keeps_red_zone && block.taken != kNone) share_with_callee(program, block.taken);
  }
}

}  // namespace tally::cfg
