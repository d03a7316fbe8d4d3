#include "native/record/meter.h"

#include <algorithm>

#include "profile/model/subtract.h"

namespace tally::record {

bool Meter::is_changed_by(abi::Step step) const {
  return step == abi::Step::start ? !is_counting_ : step != abi::Step::stop || is_counting_;
}

void Meter::take(abi::Step step, Profile now) {
  if (!is_changed_by(step)) return;
  const bool is_switch = step == abi::Step::start || step == abi::Step::stop;
  if (is_switch && mark_) subtract_profile(now, std::move(*mark_));
  is_counting_ ^= is_switch;
  mark_ = is_switch || is_counting_ ? std::optional(std::move(now)) : std::nullopt;
}

Profile Meter::read(Profile now) const {
  if (is_counting_ && !mark_) return now;
  // The runtime keeps these figures only while counting is on, since extremes cannot be subtracted.
  std::vector<Region> regions = now.regions;
  if (is_counting_) {
    subtract_profile(now, *mark_);
  } else if (!mark_) {
    subtract_profile(now, now);
    now.gaps.clear();
  } else {
    const std::vector<Process> processes = std::move(now.processes);
    now = *mark_;
    for (Process& process : now.processes) {
      const auto later = std::ranges::find(processes, process.order, &Process::order);
      if (later != processes.end()) process.exit = later->exit;
    }
  }
  now.regions = std::move(regions);
  return now;
}

}  // namespace tally::record
