#include "profile/model/metrics.h"

#include <algorithm>
#include <string>
#include <tuple>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "profile/model/rows.h"

namespace tally {
namespace {

using enum MetricKind;

constexpr KnownMetric kKnownMetrics[] = {
    {kInstructions, "count", exact, "", true},
    {kCalls, "count", exact, ""},
    {kCpuTime, "nanoseconds", sampled, "--time", true},
    {"wait_ns", "nanoseconds", sampled, "--time", true},
    {"syscalls", "count", exact, "--time"},
    {"syscall_errors", "count", exact, "--time"},
    {"allocations", "count", exact, "--heap", true},
    {"allocated_bytes", "bytes", exact, "--heap", true},
    {"peak_bytes", "bytes", exact, "--heap", false, true},
    {"leaked_bytes", "bytes", exact, "--heap"},
    {"reads", "count", exact, "--simulate"},
    {"writes", "count", exact, "--simulate"},
    {"i1_misses", "count", modelled, "--simulate"},
    {"d1_misses", "count", modelled, "--simulate"},
    {"ll_misses", "count", modelled, "--simulate"},
    {"branches", "count", exact, "--simulate"},
    {"mispredicts", "count", modelled, "--simulate"},
    {"cost", "count", modelled, "--simulate", true},
};

}  // namespace

std::span<const KnownMetric> known_metrics() { return kKnownMetrics; }

bool is_prominent(const Metric& metric) {
  const KnownMetric* known = std::ranges::find(kKnownMetrics, metric.name, &KnownMetric::name);
  return known != std::end(kKnownMetrics) && known->is_prominent;
}

Metric known_metric(std::string_view name) {
  const KnownMetric* known = std::ranges::find(kKnownMetrics, name, &KnownMetric::name);
  if (known == std::end(kKnownMetrics)) fail("there is no metric '{}'", name);
  return {std::string(name), std::string(known->unit), known->kind, known->is_peak, name == kCalls};
}

Series& series_of(std::vector<Series>& list, std::string_view metric, std::string_view system_call) {
  const auto found = std::ranges::find_if(
      list, [&](const Series& series) { return series.metric == metric && series.system_call == system_call; });
  return found != list.end() ? *found : list.emplace_back(Series{std::string(metric), std::string(system_call)});
}

void normalize_series(std::vector<Series>& list) {
  const auto less = [](const Series& a, const Series& b) {
    return std::tie(a.metric, a.system_call) < std::tie(b.metric, b.system_call);
  };
  sort_and_fold(list, less, [](Series& kept, Series& other) { move_rows(kept.rows, other.rows); });
  for (Series& series : list) {
    using Row = Series::Row;
    std::erase_if(series.rows, [](Row row) { return row.value == 0; });
    sort_and_fold(
        series.rows, [](Row a, Row b) { return a.place < b.place; },
        [](Row& kept, Row other) { add_to(kept.value, other.value); });
  }
  std::erase_if(list, [](const Series& series) { return series.rows.empty(); });
}

u64 total_of(const Series& series) {
  u64 total = 0;
  for (const Series::Row& row : series.rows) add_to(total, row.value);
  return total;
}

}  // namespace tally
