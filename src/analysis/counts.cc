#include "analysis/counts.h"

#include <algorithm>

#include "profile/query.h"
#include "profile/rows.h"
#include "support/saturate.h"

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

std::vector<BasicBlock> basic_blocks(const Module& module) {
  std::vector<u64> borders;
  for (const Block& block : module.blocks) borders.insert(borders.end(), {block.address, extent_of(module, block).end});
  sort_as_set(borders);

  std::vector<BasicBlock> blocks;
  auto border = borders.begin();
  for (const auto& [address, count, length] : instruction_counts(module)) {
    while (border != borders.end() && *border < address) ++border;
    const bool is_border = border != borders.end() && *border == address;
    if (is_border || blocks.back().end != address || blocks.back().count != count) {
      blocks.push_back({.address = address, .count = count});
    }
    blocks.back().last = address;
    blocks.back().end = address + length;
    blocks.back().instructions++;
  }
  return blocks;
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
