// The metrics that tally records, and the series that hold their values.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "profile/model/profile.h"

namespace tally {

// Every profile has these two. They come from blocks, functions and stack nodes, and are not in Profile::metrics.
constexpr std::string_view kInstructions = "instructions";
constexpr std::string_view kCalls = "calls";
// Views divide this one by instructions.
constexpr std::string_view kCpuTime = "cpu_ns";

struct KnownMetric {
  std::string_view name;
  std::string_view unit;
  MetricKind kind;
  std::string_view flag;      // of `tally record`; empty if the metric is always recorded
  bool is_prominent = false;  // text tables show it beside the chosen metric
  bool is_peak = false;
};

// In the order in which views show them.
std::span<const KnownMetric> known_metrics();

bool is_prominent(const Metric& metric);
inline bool is_time(const Metric& metric) { return metric.unit == "nanoseconds"; }

// The row for Profile::metrics. Fails if `name` is none of known_metrics().
Metric known_metric(std::string_view name);

// The series with this key, which is added if there is none.
Series& series_of(std::vector<Series>& list, std::string_view metric, std::string_view system_call = "");

// Sorts the series and their rows, sums those with one key, and drops zeros.
void normalize_series(std::vector<Series>& list);

u64 total_of(const Series& series);

// Calls visit(list) for the series of each module and thread, those of region parts too.
template <typename AnyProfile, typename Visit>
void for_each_series_list(AnyProfile& profile, const Visit& visit) {
  for (auto& module : profile.modules) visit(module.series);
  for (auto& thread : profile.threads) visit(thread.series);
  for (auto& part : profile.region_parts) for_each_series_list(part.counts, visit);
}

}  // namespace tally
