#include "profile/analysis/values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "base/support/error.h"
#include "base/support/huge_pages.h"
#include "base/support/saturate.h"
#include "profile/analysis/counts.h"
#include "profile/model/query.h"

namespace tally {
namespace {

template <typename Visit>
void for_each_row(const std::vector<Series>& list, std::string_view metric, const Visit& visit) {
  for (const Series& series : list) {
    if (series.metric == metric) std::ranges::for_each(series.rows, visit);
  }
}

auto find_known(std::string_view name) { return std::ranges::find(known_metrics(), name, &KnownMetric::name); }

}  // namespace

std::vector<Metric> metrics_of(const Profile& profile) {
  std::vector<Metric> metrics = {known_metric(kInstructions), known_metric(kCalls)};
  metrics.front().is_per_function = has_gap(profile, GapKind::functions_only);
  metrics.insert(metrics.end(), profile.metrics.begin(), profile.metrics.end());
  std::ranges::stable_sort(metrics, {}, [](const Metric& metric) { return find_known(metric.name); });
  return metrics;
}

Metric require_metric(const Profile& profile, std::string_view name, std::string_view file) {
  std::vector<std::string> names;
  for (const Metric& metric : metrics_of(profile)) {
    if (metric.name == name) return metric;
    names.push_back(metric.name);
  }
  if (const auto known = find_known(name); known != known_metrics().end()) {
    fail("{} has no {}; record it with {}", file, name, known->flag);
  }
  fail("there is no metric '{}'; {} has {}", name, file, fmt::join(names, ", "));
}

std::vector<Series::Row> address_values(const Module& module, std::string_view metric) {
  std::vector<Series> sum(1);
  std::vector<Series::Row>& rows = sum.front().rows;
  if (metric == kInstructions) {
    for (const InstructionCount& instruction : instruction_counts(module))
      rows.push_back({instruction.address, instruction.count});
  } else if (metric == kCalls) {
    for (const Function& function : module.functions) rows.push_back({function.address, function.calls});
  }
  for_each_row(module.series, metric, [&](Series::Row row) { rows.push_back(row); });
  normalize_series(sum);
  return sum.empty() ? std::vector<Series::Row>() : std::move(sum.front().rows);
}

std::vector<u64> function_values(const Module& module, std::string_view metric) {
  if (metric == kInstructions) return function_instructions(module);
  std::vector<u64> values(module.functions.size());
  if (metric == kCalls) std::ranges::transform(module.functions, values.begin(), &Function::calls);
  for_each_row(module.series, metric, [&](Series::Row row) {
    add_to(values[function_at(module, row.place) - module.functions.data()], row.value);
  });
  return values;
}

std::vector<u64> node_values(const Thread& thread, std::string_view metric) {
  auto values = vector_in_huge_pages<u64>(thread.stacks.size());
  if (metric == kInstructions) std::ranges::transform(thread.stacks, values.begin(), &StackNode::self);
  if (metric == kCalls) std::ranges::transform(thread.stacks, values.begin(), &StackNode::calls);
  for_each_row(thread.series, metric, [&](Series::Row row) { add_to(values[row.place], row.value); });
  return values;
}

std::vector<u64> region_values(const Profile& profile, std::string_view metric) {
  std::vector<u64> values(profile.regions.size());
  for (const RegionPart& part : profile.region_parts) {
    const u64 total = total_of(part.counts, metric);
    for (const std::string& name : part.regions) {
      add_to(values[std::ranges::lower_bound(profile.regions, name, {}, &Region::name) - profile.regions.begin()],
             total);
    }
  }
  return values;
}

u64 total_of(const Module& module, std::string_view metric) {
  if (metric == kInstructions) return instruction_total(module);
  u64 total = 0;
  if (metric == kCalls) {
    for (const Function& function : module.functions) add_to(total, function.calls);
  }
  for_each_row(module.series, metric, [&](Series::Row row) { add_to(total, row.value); });
  return total;
}

u64 total_of(const Thread& thread, std::string_view metric) {
  if (metric == kInstructions) return instruction_total(thread);
  u64 total = 0;
  if (metric == kCalls) {
    for (const StackNode& node : thread.stacks) add_to(total, node.calls);
  }
  for_each_row(thread.series, metric, [&](Series::Row row) { add_to(total, row.value); });
  return total;
}

u64 total_of(const Profile& profile, std::string_view metric) {
  u64 total = 0;
  for (const Module& module : profile.modules) add_to(total, total_of(module, metric));
  return total;
}

}  // namespace tally
