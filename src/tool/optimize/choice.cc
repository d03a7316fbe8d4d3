#include "tool/optimize/choice.h"

#include "base/support/error.h"

namespace tally::optimize {
namespace {

// Shares of the instructions. BOLT saves cache misses and taken branches, and may add a few jumps for that.
constexpr double kLeastGain = 0.005;
constexpr double kLeastGainOverBolt = 0.03;

}  // namespace

// The builds take turns, so that a change in the machine's load hits them alike.
void time_builds(Builds& builds, const Paths& files, const Training& training, const Outcome& reference) {
  constexpr int kLeastRuns = 3;
  constexpr int kMostRuns = 5;
  constexpr double kEnoughSeconds = 60;
  double spent = 0;
  for (int run = 0; run < kLeastRuns || (run < kMostRuns && spent < kEnoughSeconds); ++run) {
    for (Build& build : builds) {
      build.files.put_back(files);
      const Outcome outcome = training.run();
      build.measurements.add_run(outcome, reference);
      spent += outcome.cpu_seconds;
    }
  }
}

const Build& fastest_build(const Builds& builds, bool compares_output) {
  const Build& original = builds.front();
  if (const auto difference = original.measurements.difference_from(original.measurements, false)) {
    fail("when run again, the original {}; give a training command that can be repeated", *difference);
  }
  if (original.measurements.output_varies() && compares_output) {
    warn("some lines of the output change from run to run, so those were not compared");
  }
  const Build* best = nullptr;
  for (const Build& build : builds) {
    const auto difference = build.measurements.difference_from(original.measurements, compares_output);
    if (difference && best == nullptr) {
      fail(
          "built {}, the program {}; look for undefined behaviour in it, or add --ignore-output if its output may "
          "vary",
          build.name, *difference);
    }
    if (difference) {
      warn("built {}, the program {}, so that build is dropped", build.name, *difference);
      continue;
    }
    tell_user(fmt::format("{:27}{}", build.name + ":", build.measurements.summary(original.measurements)));
    if (&build != &original &&
        (best == nullptr || !best->measurements.is_faster_than(build.measurements, kLeastGainOverBolt))) {
      best = &build;
    }
  }
  return best->measurements.is_faster_than(original.measurements, kLeastGain) ? *best : original;
}

}  // namespace tally::optimize
