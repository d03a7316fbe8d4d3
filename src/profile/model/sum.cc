#include "profile/model/sum.h"

#include <algorithm>

#include "base/support/saturate.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"

namespace tally {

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
  for (Module& module : profile.modules) {
    for (Function& function : module.functions) multiply(function.calls);
    for (Block& block : module.blocks) multiply(block.count);
    for (Edge& edge : module.edges) multiply(edge.count);
  }
  for (Thread& thread : profile.threads) {
    multiply(thread.activations.count);
    for (StackNode& node : thread.stacks) {
      multiply(node.calls);
      multiply(node.self);
    }
  }
  for (Gap& gap : profile.gaps) multiply(gap.count);
  drop_timeline(profile);
  normalize(profile);
}

void forget_thread_ids(Profile& profile) {
  for (Thread& thread : profile.threads) {
    thread.process = 0;
    if (thread.kind == ThreadKind::thread || thread.kind == ThreadKind::fiber) thread.id = 0;
  }
  if (profile.threads.size() > 1) normalize(profile);
}

}  // namespace tally
