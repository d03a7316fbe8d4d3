// A library serves many programs, which use different parts of it. So each run is compared with the frequencies that
// the module was rewritten with, and only the instructions that this did not foresee speak for another rewriting.
#include "native/cache/tuning.h"

#include <algorithm>

namespace tally::cache {
namespace {

using abi::BlockFrequency;

// Rewriting costs about as much as running each instruction a thousand times, and tuning saves a tenth of a run. It is
// meant for what is recorded again and again, so it need not pay at once.
constexpr u64 kRunsPerBlockWorthTuning = 500;
constexpr double kInstructionsWorthTuning = 50e6;
constexpr double kShareWorthTuning = 0.2;
// A block was not foreseen if it runs this many times more often than it did.
constexpr float kSurprise = 30;

}  // namespace

std::vector<BlockFrequency> frequencies_to_tune_with(const abi::Descriptor& module, std::span<const BlockFrequency> run,
                                                     Tuning tuning, const std::function<u64(u64)>& add_up) {
  const abi::Array<abi::Block>& blocks = module.graph().blocks;
  const auto instructions_of = [&](const BlockFrequency& row) {
    return double{row.runs} * blocks[row.block].instructions;
  };
  double total = 0;
  for (const BlockFrequency& row : run) total += instructions_of(row);
  const double least = tuning == Tuning::always ? 1 : kInstructionsWorthTuning;
  if (tuning == Tuning::never || total < least) return {};

  const auto scale = static_cast<float>(BlockFrequency::kInstructionsPerRun / total);
  std::vector<BlockFrequency> sum;
  double unforeseen = 0;
  const BlockFrequency* old = module.frequencies.begin();
  for (const BlockFrequency& row : run) {
    while (old != module.frequencies.end() && old->block < row.block) sum.push_back(*old++);
    const BlockFrequency before =
        old != module.frequencies.end() && old->block == row.block ? *old++ : BlockFrequency();
    sum.push_back({row.block, before.runs + scale * row.runs, before.taken + scale * row.taken});
    if (scale * row.runs > kSurprise * before.runs) unforeseen += instructions_of(row);
  }
  if (unforeseen < std::max(least, kShareWorthTuning * total)) return {};
  if (tuning != Tuning::always && add_up(static_cast<u64>(unforeseen)) < kRunsPerBlockWorthTuning * blocks.size)
    return {};
  sum.insert(sum.end(), old, module.frequencies.end());
  return sum;
}

}  // namespace tally::cache
