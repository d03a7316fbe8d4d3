#include "profile/analysis/stacks.h"

#include <algorithm>
#include <tuple>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "profile/analysis/call_edges.h"
#include "profile/model/frame_index.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"
#include "profile/model/thread_order.h"

namespace tally {
namespace {

// Matches each function once, when a frame of it first comes up.
class FrameMatcher {
 public:
  FrameMatcher(const Profile& profile, const FunctionFilter& filter) : profile_(profile), filter_(filter) {}

  bool operator()(Frame frame) {
    const u32 id = frames_.intern(frame);
    if (id == matches_.size()) matches_.push_back(filter_.matches(profile_, frame));
    return matches_[id];
  }

 private:
  const Profile& profile_;
  const FunctionFilter& filter_;
  FrameIndex frames_;
  std::vector<bool> matches_;
};

void focus_thread(Thread& thread, FrameMatcher& matches) {
  std::vector<u32> new_index(thread.stacks.size(), kNoNode);
  u32 kept = 0;
  for (u32 i = 0; i < new_index.size(); i++) {
    StackNode node = thread.stacks[i];
    if (node.parent != kNoNode) node.parent = new_index[node.parent];
    if (node.parent == kNoNode && !matches(node.frame)) continue;
    new_index[i] = kept;
    thread.stacks[kept++] = node;
  }
  thread.stacks.resize(kept);
  follow_moved_nodes(thread, new_index);
  thread = normalize_threads({&thread, 1});
}

std::vector<CallArc> sorted(std::vector<CallArc> arcs) {
  const auto less = [](const CallArc& a, const CallArc& b) {
    return std::tie(a.caller, a.callee) < std::tie(b.caller, b.callee);
  };
  sort_and_fold(arcs, less, [](CallArc& kept, const CallArc& other) { add_to(kept.calls, other.calls); });
  return arcs;
}

}  // namespace

void require_stacks(const Profile& profile, std::string_view purpose) {
  if (!has_stacks(profile)) fail("{} needs stacks, and the profile has none; record it with --stacks", purpose);
}

std::vector<StackNode> merged_stacks(const Profile& profile) {
  std::vector<Thread> threads = profile.threads;
  if (threads.empty()) return {};
  Thread sum = normalize_threads(threads);
  drop_sites(sum);
  return std::move(sum.stacks);
}

std::vector<u64> inclusive_weights(std::span<const StackNode> nodes) {
  std::vector<u64> weights(nodes.size());
  for (size_t i = nodes.size(); i-- > 0;) {
    add_to(weights[i], nodes[i].self);
    if (nodes[i].parent != kNoNode) add_to(weights[nodes[i].parent], weights[i]);
  }
  return weights;
}

std::vector<CallArc> call_arcs(const Profile& profile) {
  std::vector<CallArc> arcs;
  std::vector<u32> times_open;
  std::vector<u32> path;
  IdTable index;
  const auto arc_of = [&](Frame caller, Frame callee) {
    const u64 hash = hash_pair(hash_pair(caller.module, caller.address) << 32 | callee.module, callee.address);
    const auto matches = [&](u32 id) { return arcs[id].caller == caller && arcs[id].callee == callee; };
    const u32 id = index.find_or_add(hash, arcs.size(), matches);
    if (id == arcs.size()) arcs.push_back({caller, callee});
    times_open.resize(arcs.size());
    return id;
  };
  for (const Thread& thread : profile.threads) {
    const std::vector<StackNode>& nodes = thread.stacks;
    const std::vector<u64> weights = inclusive_weights(nodes);
    const auto enter = [&](u32 node) {
      if (nodes[node].parent == kNoNode) return;
      const u32 arc = path.emplace_back(arc_of(nodes[nodes[node].parent].frame, nodes[node].frame));
      add_to(arcs[arc].calls, nodes[node].calls);
      if (times_open[arc]++ == 0) add_to(arcs[arc].inclusive, weights[node]);
    };
    walk_tree(nodes, enter, [&](u32 node) {
      if (nodes[node].parent == kNoNode) return;
      times_open[path.back()]--;
      path.pop_back();
    });
  }
  return sorted(std::move(arcs));
}

std::vector<CallArc> edge_arcs(const Profile& profile) {
  std::vector<CallArc> arcs;
  for (const CallEdge& edge : call_edges(profile)) arcs.push_back({edge.caller, edge.callee, edge.count});
  return sorted(std::move(arcs));
}

bool focus_stacks(Profile& profile, const FunctionFilter& filter) {
  FrameMatcher matches(profile, filter);
  for (Thread& thread : profile.threads) focus_thread(thread, matches);
  return std::ranges::any_of(profile.threads, [](const Thread& thread) { return !thread.stacks.empty(); });
}

}  // namespace tally
