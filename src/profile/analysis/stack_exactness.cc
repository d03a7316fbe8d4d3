#include "profile/analysis/stack_exactness.h"

#include <algorithm>

#include "base/support/saturate.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"

namespace tally {

StackExactness::StackExactness(const Profile& profile)
    : estimates_(profile), has_lost_frames_(has_misplaced_frames(profile)), has_lost_counts_(has_lost_frames_) {
  for (const Thread& thread : profile.threads) {
    folded_.insert(folded_.end(), thread.folded.begin(), thread.folded.end());
    for (const StackNode& node : thread.stacks) {
      if (node.frame.module != kNoModule) continue;
      has_folded_middles_ |= node.frame == kFoldedMiddle;
      if (node.frame == kFoldedMiddle || node.frame == kFoldedCalls) continue;
      has_lost_frames_ = true;
      has_lost_counts_ |= (node.self | node.calls) != 0;
    }
  }
  normalize_call_totals(folded_);
  if (find_call_total(folded_, {}, kLostFrames) != nullptr) has_lost_frames_ = has_lost_counts_ = true;
}

bool StackExactness::of_total(Frame caller, Frame callee, std::string_view metric) const {
  if (has_lost_frames_ || estimates_.has(callee, Estimate::inclusive, metric)) return false;
  if (caller.module != kNoModule &&
      (estimates_.has(callee, Estimate::arcs, metric) || estimates_.has(caller, Estimate::callees, metric) ||
       estimates_.has(caller, Estimate::inclusive, metric))) {
    return false;
  }
  const CallTotal* folded = metric == kInstructions ? nullptr : find_call_total(folded_, caller, callee);
  return folded == nullptr || folded->inclusive == 0;
}

bool StackExactness::of_self(Frame function, std::string_view metric) const {
  const CallTotal* folded =
      metric == kInstructions || metric == kCalls ? nullptr : find_call_total(folded_, {}, function);
  return !has_lost_counts_ && !estimates_.has(function, Estimate::self, metric) &&
         (folded == nullptr || (folded->calls | folded->self) == 0);
}

bool StackExactness::of_paths_to(Frame function) const {
  if (estimates_.has(function, Estimate::path_self)) return false;
  return !has_lost_frames_ && !has_folded_middles_ && find_call_total(folded_, {}, function) == nullptr;
}

// A placeholder holds part of what its siblings and the nodes below them would have: the same path in another thread,
// or from another call site. That is so only for pairs with a folded total, except in recursion whose middle was cut
// out.
std::vector<bool> StackExactness::of_nodes(std::span<const StackNode> nodes) const {
  constexpr u8 kLight = 1;
  constexpr u8 kMiddle = 2;
  std::vector<u8> folded_here(nodes.size());
  for (const StackNode& node : nodes) {
    if (node.frame.module != kNoModule || node.parent == kNoNode) continue;
    folded_here[node.parent] |= node.frame == kFoldedMiddle ? kMiddle : kLight;
  }
  std::vector<bool> exact(nodes.size(), !has_lost_frames_);
  for (size_t i = 0; i < nodes.size(); i++) {
    const StackNode& node = nodes[i];
    if (node.parent == kNoNode || folded_here[node.parent] == 0) continue;
    folded_here[i] |= folded_here[node.parent];
    if (node.frame.module == kNoModule || (folded_here[node.parent] & kMiddle) != 0 ||
        find_call_total(folded_, nodes[node.parent].frame, node.frame) != nullptr) {
      exact[i] = false;
    }
  }
  std::vector<bool> is_misplaced(estimates_.empty() ? 0 : nodes.size());
  for (size_t i = 0; i < is_misplaced.size(); i++) {
    const u32 parent = nodes[i].parent;
    is_misplaced[i] =
        parent != kNoNode && (is_misplaced[parent] || estimates_.has(nodes[parent].frame, Estimate::callees));
    if (is_misplaced[i] || estimates_.has(nodes[i].frame, Estimate::path_inclusive)) exact[i] = false;
  }
  return exact;
}

bool are_functions_placed(const Profile& profile, std::string_view metric) {
  const auto holds_unplaced = [&](const Module& module) {
    return module.path == kFoldedModule && total_of(module, metric) > 0;
  };
  return !has_gap(profile, GapKind::functions_only) ||
         (!has_misplaced_frames(profile) && std::ranges::none_of(profile.modules, holds_unplaced));
}

bool has_misplaced_frames(const Profile& profile) {
  return std::ranges::any_of(profile.gaps, [&](const Gap& gap) {
    // Version 1 called stacks folded when it had lost their frames too.
    const bool is_old = gap.kind == GapKind::old_stacks;
    return gap.kind == GapKind::stacks_lost ||
           (is_old && (gap.count < profile.runs || has_gap(profile, GapKind::stacks_folded)));
  });
}

u64 value_under_placeholders(const Profile& profile, std::string_view metric, bool (*is_counted)(Frame)) {
  u64 total = 0;
  for (const Thread& thread : profile.threads) {
    const std::vector<u64> values = node_values(thread, metric);
    std::vector<bool> is_under(values.size());
    for (size_t i = 0; i < values.size(); i++) {
      const StackNode& node = thread.stacks[i];
      is_under[i] = (node.parent != kNoNode && is_under[node.parent]) ||
                    (node.frame.module == kNoModule && is_counted(node.frame));
      if (is_under[i]) add_to(total, values[i]);
    }
    // Folding may have hidden lost frames among other light nodes.
    if (const CallTotal* lost = find_call_total(thread.folded, {}, kLostFrames);
        lost != nullptr && !is_counted(kFoldedCalls)) {
      add_to(total, metric == kInstructions ? lost->inclusive : kMaxCount);
    }
  }
  return total;
}

}  // namespace tally
