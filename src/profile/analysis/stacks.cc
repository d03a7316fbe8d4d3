#include "profile/analysis/stacks.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "profile/analysis/call_edges.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/model/thread_order.h"

namespace tally {
namespace {

Thread merge(std::vector<Thread> threads, Sites sites) {
  if (threads.empty()) return {};
  for (Thread& thread : threads) {
    if (sites == Sites::keep) break;
    for (StackNode& node : thread.stacks) node.site = 0;
  }
  return normalize_threads(threads);
}

// The totals of functions, or those of pairs.
std::vector<CallTotal> totals_of(const Profile& profile, std::string_view metric, bool wants_pairs) {
  CallTotals walk(wants_pairs);
  for (const Thread& thread : profile.threads) {
    // The two usual metrics are read in place, which saves a large tree a pass.
    const auto field = metric == kInstructions ? &StackNode::self : (metric == kCalls ? &StackNode::calls : nullptr);
    const std::vector<u64> values = field != nullptr ? std::vector<u64>() : node_values(thread, metric);
    const auto enter = [&](u32 i) {
      walk.enter(thread.stacks[i], field != nullptr ? thread.stacks[i].*field : values[i]);
    };
    walk_tree(thread.stacks, enter, [&](u32) { walk.leave(); });
  }
  std::vector<CallTotal> totals = wants_pairs ? walk.pairs() : walk.functions();
  for (const Thread& thread : profile.threads) {
    for (CallTotal total : thread.folded) {
      if (metric != kInstructions) total.self = total.inclusive = metric == kCalls ? total.calls : 0;
      if (wants_pairs == (total.caller.module != kNoModule)) totals.push_back(total);
    }
  }
  normalize_call_totals(totals);
  return totals;
}

bool is_folded(Frame frame) { return frame == kFoldedCalls || frame == kFoldedMiddle; }

}  // namespace

void require_stacks(const Profile& profile, std::string_view purpose) {
  if (!has_stacks(profile)) fail("{} needs stacks, and the profile has none; record it with --stacks", purpose);
}

Thread merged_thread(const Profile& profile, Sites sites) { return merge(profile.threads, sites); }

std::vector<Thread> threads_by_program(const Profile& profile, Sites sites) {
  std::map<std::string, std::vector<Thread>> groups;
  for (const Thread& thread : profile.threads) groups[thread.program].push_back(thread);
  std::vector<Thread> merged;
  merged.reserve(groups.size());
  for (auto& [program, threads] : groups) merged.push_back(merge(std::move(threads), sites));
  return merged;
}

std::vector<StackNode> merged_stacks(const Profile& profile) { return merged_thread(profile).stacks; }

std::vector<u64> inclusive_values(std::span<const StackNode> nodes, std::vector<u64> values) {
  for (size_t i = nodes.size(); i-- > 0;) {
    if (nodes[i].parent != kNoNode) add_to(values[nodes[i].parent], values[i]);
  }
  return values;
}

std::vector<u64> inclusive_weights(std::span<const StackNode> nodes) {
  std::vector<u64> weights(nodes.size());
  std::ranges::transform(nodes, weights.begin(), &StackNode::self);
  return inclusive_values(nodes, std::move(weights));
}

std::vector<CallTotal> stack_totals(const Profile& profile, std::string_view metric) {
  return totals_of(profile, metric, false);
}

std::vector<CallArc> call_arcs(const Profile& profile, std::string_view metric) {
  return call_arcs(profile, metric, StackExactness(profile));
}

std::vector<CallArc> call_arcs(const Profile& profile, std::string_view metric, const StackExactness& exactness) {
  std::vector<CallArc> arcs;
  for (const CallTotal& total : totals_of(profile, metric, true)) {
    if (is_folded(total.caller) || is_folded(total.callee)) continue;
    arcs.push_back({total.caller, total.callee, total.calls, total.inclusive,
                    exactness.of_total(total.caller, total.callee, metric)});
  }
  return arcs;
}

std::vector<CallArc> edge_arcs(const Profile& profile) {
  std::vector<CallTotal> totals;
  for (const CallEdge& edge : call_edges(profile)) totals.push_back({edge.caller, edge.callee, edge.count});
  normalize_call_totals(totals);
  std::vector<CallArc> arcs;
  arcs.reserve(totals.size());
  for (const CallTotal& total : totals) arcs.push_back({total.caller, total.callee, total.calls});
  return arcs;
}

}  // namespace tally
