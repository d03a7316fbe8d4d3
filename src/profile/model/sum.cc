#include "profile/model/sum.h"

#include <algorithm>

#include "base/support/parallel_rows.h"
#include "base/support/saturate.h"
#include "profile/model/metrics.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "profile/model/thread_order.h"

namespace tally {
namespace {

// All that a region part has, apart from its series.
void scale_counts(Profile& profile, u64 weight) {
  const auto multiply = [weight](auto&... counts) { ((counts = saturating_product(counts, weight)), ...); };
  for (Module& module : profile.modules) {
    for (Function& function : module.functions) multiply(function.calls);
    for (Block& block : module.blocks) multiply(block.count);
    for (Edge& edge : module.edges) multiply(edge.count);
  }
  for (Thread& thread : profile.threads) {
    multiply(thread.activations.count);
    for (StackNode& node : thread.stacks) multiply(node.calls, node.self);
    for (FoldedTotal& total : thread.folded) multiply(total.calls, total.inclusive, total.self);
    for (Figure& figure : thread.figures) {
      if (!figure.is_greatest) multiply(figure.value);
    }
  }
  for (Metric& metric : profile.metrics) multiply(metric.samples, metric.runs_without);
}

}  // namespace

std::optional<Profile> ProfileSum::pair_or_leave(Profile& profile) {
  constexpr size_t kMaxSizeRatio = 3;
  const size_t rows = row_count(profile);
  const std::scoped_lock lock(mutex_);
  const auto partner = std::ranges::find_if(partials_, [&](const Partial& partial) {
    return std::max(rows, partial.rows) <= kMaxSizeRatio * std::min(rows, partial.rows);
  });
  if (partner == partials_.end()) {
    partials_.push_back({std::move(profile), rows});
    return std::nullopt;
  }
  Profile taken = std::move(partner->profile);
  partials_.erase(partner);
  return taken;
}

void ProfileSum::add(Profile profile) {
  while (std::optional<Profile> partner = pair_or_leave(profile)) {
    add_profile(*partner, std::move(profile));
    profile = std::move(*partner);
  }
}

std::optional<Profile> ProfileSum::finish() {
  if (partials_.empty()) return std::nullopt;
  std::ranges::sort(partials_, std::greater(), &Partial::rows);
  for (; partials_.size() > 1; partials_.pop_back()) {
    add_profile(partials_.end()[-2].profile, std::move(partials_.back().profile));
  }
  Profile sum = std::move(partials_.front().profile);
  partials_.clear();
  return sum;
}

void scale(Profile& profile, u64 weight) {
  if (weight == 1) return;
  const auto multiply = [weight](u64& count) { count = saturating_product(count, weight); };
  multiply(profile.runs);
  scale_counts(profile, weight);
  for (RegionPart& part : profile.region_parts) scale_counts(part.counts, weight);
  for_each_series_list(profile, [&](std::vector<Series>& list) {
    for (Series& series : list) {
      if (std::ranges::find(profile.metrics, series.metric, &Metric::name)->is_peak) continue;
      for (Series::Row& row : series.rows) multiply(row.value);
    }
  });
  for (Gap& gap : profile.gaps) multiply(gap.count);
  for (Process& process : profile.processes) multiply(process.instructions);
  for (Region& region : profile.regions) multiply(region.activations.count);
  drop_timeline(profile);
  normalize(profile);
}

void sum_threads_by_name(std::vector<Thread>& threads) {
  for (Thread& thread : threads) {
    thread.process = 0;
    if (thread.kind == ThreadKind::thread || thread.kind == ThreadKind::fiber) thread.id = 0;
  }
  if (threads.size() < 2) return;
  size_t nodes = 0;
  for (const Thread& thread : threads) nodes += thread.stacks.size();
  const std::vector<std::span<Thread>> groups = group_threads(threads);
  std::vector<Thread> sums(groups.size());
  parallel_for_rows(nodes, groups.size(), [&](size_t i) { sums[i] = normalize_threads(groups[i]); });
  threads = std::move(sums);
}

void forget_thread_ids(Profile& profile) {
  const bool may_have_twins = profile.threads.size() > 1 || profile.processes.size() > 1;
  sum_threads_by_name(profile.threads);
  for (RegionPart& part : profile.region_parts) sum_threads_by_name(part.counts.threads);
  for (Process& process : profile.processes) process.id = process.parent = process.order = 0;
  if (may_have_twins) normalize(profile);
}

}  // namespace tally
