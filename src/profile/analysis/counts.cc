#include "profile/analysis/counts.h"

#include <algorithm>

#include "base/support/saturate.h"
#include "profile/model/rows.h"

namespace tally {

std::vector<InstructionCount> instruction_counts(const Module& module) {
  std::vector<InstructionCount> instructions;
  instructions.reserve(module.instruction_lengths.size());
  for (const Block& block : module.blocks) {
    u64 address = block.address;
    for (const u8 length : module.lengths_of(block)) {
      instructions.push_back({address, block.count, length});
      address += length;
    }
  }
  const auto less = [](const InstructionCount& a, const InstructionCount& b) { return a.address < b.address; };
  sort_and_fold(instructions, less, [](InstructionCount& kept, const InstructionCount& other) {
    add_to(kept.count, other.count);
    kept.length = std::min(kept.length, other.length);
  });
  return instructions;
}

u64 count_at(const std::vector<InstructionCount>& instructions, u64 address) {
  const auto found = std::ranges::lower_bound(instructions, address, {}, &InstructionCount::address);
  return found != instructions.end() && found->address == address ? found->count : 0;
}

std::vector<u64> function_instructions(const Module& module) {
  std::vector<u64> totals(module.functions.size());
  size_t function = 0;
  for (const Block& block : module.blocks) {
    while (function + 1 < totals.size() && module.functions[function + 1].address <= block.address) function++;
    add_to(totals[function], saturating_product(block.count, block.instructions));
  }
  return totals;
}

}  // namespace tally
