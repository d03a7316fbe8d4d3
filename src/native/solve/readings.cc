#include "native/solve/readings.h"

#include "base/support/saturate.h"
#include "profile/model/metrics.h"

namespace tally::solve {

void Gaps::add(GapKind kind, std::string detail, u64 count, ModuleId module, u64 address) {
  if (count == 0) return;
  u64& sum = counts_[{kind, module, address, std::move(detail), 0}];
  sum = saturating_sum(sum, count);
}

void Gaps::add(const Gaps& other) {
  for (const auto& [gap, count] : other.counts_) add(gap.kind, gap.detail, count, gap.module, gap.address);
}

u64 Gaps::count(GapKind kind) const {
  u64 sum = 0;
  for (const auto& [gap, count] : counts_) sum = saturating_sum(sum, gap.kind == kind ? count : 0);
  return sum;
}

std::vector<Gap> Gaps::list() const {
  std::vector<Gap> gaps;
  for (const auto& [gap, count] : counts_) gaps.emplace_back(gap).count = count;
  return gaps;
}

ModuleReadings& Readings::of(ModuleId module) {
  if (module >= modules.size()) modules.resize(module + 1);
  return modules[module];
}

u64 Readings::activity() const {
  u64 sum = 0;
  for (const ModuleReadings& module : modules) {
    for (const auto& row : module.counters.rows()) sum += row.count;
    for (const auto& row : module.transfers.rows()) sum += row.count;
  }
  return sum;
}

void Readings::combine() {
  for (ModuleReadings& module : modules) {
    module.counters.combine();
    module.transfers.combine();
    module.arrivals.combine();
    module.faults_on_entry.combine();
    normalize_series(module.series);
  }
}

void Readings::add(const Readings& other) {
  for (ModuleId id = 0; id < other.modules.size(); id++) {
    const ModuleReadings& from = other.modules[id];
    ModuleReadings& to = of(id);
    to.counters.add(from.counters);
    to.transfers.add(from.transfers);
    to.arrivals.add(from.arrivals);
    to.faults_on_entry.add(from.faults_on_entry);
    to.series.insert(to.series.end(), from.series.begin(), from.series.end());
    if (!from.series.empty()) normalize_series(to.series);
    to.sampled_functions.insert(to.sampled_functions.end(), from.sampled_functions.begin(),
                                from.sampled_functions.end());
    to.ran_beside_uncounted_code |= from.ran_beside_uncounted_code;
  }
  gaps.add(other.gaps);
  met_uncounted_code |= other.met_uncounted_code;
}

}  // namespace tally::solve
