#include "native/solve/readings.h"

#include "base/support/saturate.h"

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

void Readings::combine() {
  for (ModuleReadings& module : modules) {
    module.counters.combine();
    module.transfers.combine();
    module.arrivals.combine();
    module.faults_on_entry.combine();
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
    to.ran_beside_uncounted_code |= from.ran_beside_uncounted_code;
  }
  gaps.add(other.gaps);
}

}  // namespace tally::solve
