// A library serves many programs, which use different parts of it. So each run is compared with the heat that the
// module was rewritten with, and only the instructions that this did not foresee speak for another rewriting.
#include "native/cache/tuning.h"

#include <algorithm>

namespace tally::cache {
namespace {

using abi::BlockHeat;

// Rewriting costs about as much as running each instruction a thousand times, and tuning saves a tenth of a run. It is
// meant for what is recorded again and again, so it need not pay at once.
constexpr u64 kRunsPerBlockWorthTuning = 500;
constexpr double kInstructionsWorthTuning = 50e6;
constexpr double kShareWorthTuning = 0.2;
// A block was not foreseen if it runs this many times more often than it did.
constexpr float kSurprise = 30;

}  // namespace

std::vector<BlockHeat> heat_to_tune_with(const abi::Descriptor& module, std::span<const BlockHeat> run, Tuning tuning,
                                         const std::function<u64(u64)>& add_up) {
  const abi::Array<abi::Block>& blocks = module.graph().blocks;
  const auto instructions_of = [&](const BlockHeat& row) { return double{row.runs} * blocks[row.block].instructions; };
  double total = 0;
  for (const BlockHeat& row : run) total += instructions_of(row);
  const double least = tuning == Tuning::always ? 1 : kInstructionsWorthTuning;
  if (tuning == Tuning::never || total < least) return {};

  const auto scale = static_cast<float>(BlockHeat::kInstructionsPerRun / total);
  std::vector<BlockHeat> sum;
  double unforeseen = 0;
  const BlockHeat* old = module.heat.begin();
  for (const BlockHeat& row : run) {
    while (old != module.heat.end() && old->block < row.block) sum.push_back(*old++);
    const BlockHeat before = old != module.heat.end() && old->block == row.block ? *old++ : BlockHeat();
    sum.push_back({row.block, before.runs + scale * row.runs, before.taken + scale * row.taken});
    if (scale * row.runs > kSurprise * before.runs) unforeseen += instructions_of(row);
  }
  if (unforeseen < std::max(least, kShareWorthTuning * total)) return {};
  if (tuning != Tuning::always && add_up(static_cast<u64>(unforeseen)) < kRunsPerBlockWorthTuning * blocks.size)
    return {};
  sum.insert(sum.end(), old, module.heat.end());
  return sum;
}

}  // namespace tally::cache
