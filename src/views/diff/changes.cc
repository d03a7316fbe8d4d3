#include "views/diff/changes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "profile/model/metrics.h"

namespace tally::diff {

using table::Change;

double percent_of(Change change) {
  if (change.before == change.after) return 0;
  const auto before = static_cast<long double>(change.before);
  return static_cast<double>((static_cast<long double>(change.after) - before) * 100 / before);
}

std::string percent_text(Change change) {
  if (change.before == change.after) return "0%";
  if (change.before == 0) return "new";
  if (change.after == 0) return "gone";
  const double percent = percent_of(change);
  const int decimals = std::max(2, 1 - static_cast<int>(std::floor(std::log10(std::abs(percent)))));
  return fmt::format("{:+.{}f}%", percent, decimals);
}

Change change_of(const Metric& measure, u64 before, u64 after) {
  return {before, after, is_time(measure), measure.kind == MetricKind::sampled};
}

table::Amount amount_of(Change change, u64 value) { return {value, 1, change.is_time, change.is_estimate}; }

}  // namespace tally::diff
