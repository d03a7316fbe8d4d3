#include "profile/model/fold.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <ranges>
#include <string>
#include <utility>

#include "base/support/huge_pages.h"
#include "base/support/parallel_rows.h"
#include "base/support/saturate.h"
#include "profile/model/call_totals.h"
#include "profile/model/metrics.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"
#include "profile/model/stack_builder.h"
#include "profile/model/sum.h"
#include "profile/model/thread_order.h"
#include "profile/model/tree_walk.h"

namespace tally {
namespace {

// The totals that Thread::folded corrects: those of functions, and of pairs of them.
std::vector<CallTotal> totals_shown_by(const std::vector<StackNode>& nodes) {
  CallTotals totals(true);
  walk_unordered_tree(
      nodes, [&](u32 node) { totals.enter(nodes[node], nodes[node].self); }, [&](u32) { totals.leave(); });
  std::vector<CallTotal> rows = totals.pairs();
  std::erase_if(rows, [](const CallTotal& row) { return row.caller.module == kNoModule; });
  std::ranges::copy(totals.functions(), std::back_inserter(rows));
  std::erase_if(rows, [](const CallTotal& row) { return row.callee == kFoldedCalls || row.callee == kFoldedMiddle; });
  return rows;
}

// Runs `fold`, and keeps what it took out of the tree. A folded stack has no function or pair that the whole stack
// lacked, so no total can grow.
template <typename Fold>
void fold_keeping_totals(Thread& thread, const Fold& fold) {
  const std::vector<CallTotal> before = totals_shown_by(thread.stacks);
  fold();
  const std::vector<CallTotal> after = totals_shown_by(thread.stacks);
  for (CallTotal row : before) {
    if (const CallTotal* left = find_call_total(after, row.caller, row.callee)) {
      take_from(row.calls, left->calls);
      take_from(row.inclusive, left->inclusive);
      take_from(row.self, left->self);
    }
    if ((row.calls | row.inclusive | row.self) != 0) thread.folded.push_back(row);
  }
  normalize_call_totals(thread.folded);
}

// Keeping exactly the last K frames of every stack would give each node of a long chain a path of K new nodes.
// Instead the depths below the outer part are cut into bands, and a stack keeps its frames from the start of the band
// before its own. Each node then lies on only two new paths: one from its own band's start, and one from the band
// before.
class DeepStackFolder {
 public:
  DeepStackFolder(Thread& thread, u64 max_depth)
      : thread_(thread), max_depth_(max_depth), depths_(vector_in_huge_pages<u32>(thread.stacks.size())) {
    for (size_t i = 0; i < depths_.size(); i++) {
      const u32 parent = thread.stacks[i].parent;
      depths_[i] = parent == kNoNode ? 1 : depths_[parent] + 1;
    }
  }

  u64 deep_nodes() const {
    return std::ranges::count_if(depths_, [&](u32 depth) { return depth > max_depth_; });
  }

  void fold() {
    std::vector<u32> new_index = make_tails();
    std::vector<StackNode>& nodes = thread_.stacks;
    u32 kept = 0;
    for (u32 i = 0; i < depths_.size(); i++) {
      if (depths_[i] > max_depth_) continue;
      if (nodes[i].parent != kNoNode) nodes[i].parent = new_index[nodes[i].parent];
      nodes[new_index[i] = kept++] = nodes[i];
    }
    nodes.resize(kept);
    const std::vector<u32> tail_index = append_used_tails(new_index);
    for (u32 i = 0; i < depths_.size(); i++) {
      if (depths_[i] > max_depth_) new_index[i] = tail_index[new_index[i]];
    }
    follow_moved_nodes(thread_, new_index);
  }

 private:
  // The nodes of `tails_` that stand for one old node.
  struct Images {
    u32 middle = kNoNode;  // the placeholder under its last caller in the outer part
    u32 near = kNoNode;    // with the frames of its own band
    u32 far = kNoNode;     // with those of the band before as well
  };

  // Returns, for each node that is too deep, the node of `tails_` that took its counts.
  std::vector<u32> make_tails() {
    const u64 band = (max_depth_ - 1) / 4;
    const u64 outer_depth = max_depth_ - 1 - std::max<u64>(2 * band, 1);
    std::vector<Images> images(depths_.size());
    std::vector<u32> targets(depths_.size());
    for (size_t i = 0; i < depths_.size(); i++) {
      if (depths_[i] <= outer_depth) continue;
      const StackNode& node = thread_.stacks[i];
      const Images above = images[node.parent];
      Images& image = images[i];
      const u64 below = depths_[i] - outer_depth - 1;
      // Until the tails are appended, a placeholder's site is the old node that it belongs under.
      image.middle = below == 0 ? tails_.child(kNoNode, kFoldedMiddle, node.parent) : above.middle;
      const bool starts_band = band == 0 || below % band == 0;
      image.near =
          starts_band ? tails_.child(image.middle, node.frame) : tails_.child(above.near, node.frame, node.site);
      image.far = band == 0 || below < band ? image.near
                                            : tails_.child(starts_band ? above.near : above.far, node.frame, node.site);
      if (depths_[i] <= max_depth_) continue;
      targets[i] = image.far;
      add_to(tails_[image.far].calls, node.calls);
      add_to(tails_[image.far].self, node.self);
      is_used_.resize(tails_.nodes().size());
      is_used_[image.far] = true;
    }
    return targets;
  }

  // Returns the index that each node of `tails_` got.
  std::vector<u32> append_used_tails(const std::vector<u32>& new_index) {
    const std::vector<StackNode> tails = tails_.release();
    for (size_t i = is_used_.size(); i-- > 0;) {
      if (is_used_[i] && tails[i].parent != kNoNode) is_used_[tails[i].parent] = true;
    }
    std::vector<u32> tail_index(tails.size());
    for (size_t i = 0; i < is_used_.size(); i++) {
      if (!is_used_[i]) continue;
      tail_index[i] = thread_.stacks.size();
      StackNode& node = thread_.stacks.emplace_back(tails[i]);
      node.parent = node.parent == kNoNode ? new_index[std::exchange(node.site, 0)] : tail_index[node.parent];
    }
    return tail_index;
  }

  Thread& thread_;
  u64 max_depth_;
  std::vector<u32> depths_;
  StackBuilder tails_;
  std::vector<bool> is_used_;
};

// Returns the number of stacks that were shortened.
u64 fold_deep_stacks(Thread& thread, u64 max_depth) {
  if (thread.stacks.size() <= max_depth) return 0;
  DeepStackFolder folder(thread, max_depth);
  const u64 deep_nodes = folder.deep_nodes();
  if (deep_nodes > 0) fold_keeping_totals(thread, [&] { folder.fold(); });
  return deep_nodes;
}

// How much a node matters: the upper bits of its inclusive weight as a float, which tell weights 1% apart. No node
// outranks its parent, so the nodes above any rank form a tree.
using Rank = u16;
constexpr Rank kAlwaysKept = 0x7fff;

// One unit of each metric, in instructions. A function that sleeps runs few of those, and must stay for its share of
// the time.
using MetricWeights = std::map<std::string, double, std::less<>>;

MetricWeights weigh_metrics(const std::vector<Thread>& threads) {
  MetricWeights weights;
  for (const Thread& thread : threads) {
    for (const Series& series : thread.series) weights[series.metric] += static_cast<double>(total_of(series));
  }
  if (weights.empty()) return weights;
  double instructions = 1;
  for (const Thread& thread : threads) instructions += static_cast<double>(instruction_total(thread));
  for (auto& [metric, weight] : weights) weight = instructions / std::max(weight, 1.0);
  return weights;
}

std::vector<Rank> rank_nodes(const Thread& thread, const MetricWeights& metric_weights) {
  const std::vector<StackNode>& nodes = thread.stacks;
  auto weights = vector_in_huge_pages<double>(nodes.size());
  for (const Series& series : thread.series) {
    const double weight = metric_weights.find(series.metric)->second;
    for (const Series::Row& row : series.rows) weights[row.place] += weight * static_cast<double>(row.value);
  }
  std::vector<Rank> ranks(nodes.size());
  std::vector<u32> middles;
  for (size_t i = nodes.size(); i-- > 0;) {
    weights[i] += static_cast<double>(nodes[i].self);
    if (nodes[i].parent == kNoNode) {
      ranks[i] = kAlwaysKept;
      continue;
    }
    weights[nodes[i].parent] += weights[i];
    ranks[i] = std::bit_cast<u32>(static_cast<float>(weights[i] + 1)) >> 16;
    if (nodes[i].frame == kFoldedMiddle) middles.push_back(i);
  }
  for (u32 node = thread.open_node; node != kNoNode; node = nodes[node].parent) ranks[node] = kAlwaysKept;
  // Views learn from this placeholder that the stacks beside it are cut short.
  for (const u32 node : std::views::reverse(middles)) ranks[node] = ranks[nodes[node].parent];
  return ranks;
}

// Adds to `slots[rank]` the nodes that a tree gains when that rank is kept. The lightest child of a node comes with its
// parent, since it either stays or gives its place to the placeholder.
void count_slots(const std::vector<StackNode>& nodes, const std::vector<Rank>& ranks, std::vector<u64>& slots) {
  constexpr Rank kNoChild = kAlwaysKept + 1;
  std::vector<Rank> lightest_child(nodes.size(), kNoChild);
  for (size_t i = nodes.size(); i-- > 0;) {
    slots[ranks[i]]++;
    if (nodes[i].parent != kNoNode)
      lightest_child[nodes[i].parent] = std::min(lightest_child[nodes[i].parent], ranks[i]);
    if (lightest_child[i] == kNoChild) continue;
    slots[lightest_child[i]]--;
    slots[ranks[i]]++;
  }
}

// Sums the subtrees below `least_kept` into one placeholder under each node that stays. It works in place: a
// placeholder takes the room of the first node that it replaces.
void drop_light_nodes(Thread& thread, const std::vector<Rank>& ranks, Rank least_kept) {
  std::vector<StackNode>& nodes = thread.stacks;
  auto new_index = vector_in_huge_pages<u32>(nodes.size());
  std::vector<u32> placeholders;  // by new index: the placeholder under that node; a placeholder is its own
  for (size_t i = 0; i < new_index.size(); i++) {
    StackNode node = nodes[i];
    if (node.parent != kNoNode) node.parent = new_index[node.parent];
    const bool is_light = node.parent != kNoNode && (ranks[i] < least_kept || node.frame == kFoldedCalls ||
                                                     placeholders[node.parent] == node.parent);
    if (is_light && placeholders[node.parent] != kNoNode) {
      StackNode& sum = nodes[new_index[i] = placeholders[node.parent]];
      add_to(sum.calls, node.calls);
      add_to(sum.self, node.self);
      continue;
    }
    const u32 index = new_index[i] = placeholders.size();
    placeholders.push_back(is_light ? index : kNoNode);
    if (is_light) placeholders[node.parent] = index;
    nodes[index] = is_light ? StackNode{kFoldedCalls, node.parent, node.calls, node.self} : node;
  }
  nodes.resize(placeholders.size());
  follow_moved_nodes(thread, new_index);
  if (nodes.size() < nodes.capacity() / 4) nodes.shrink_to_fit();
}

u64 node_count(const std::vector<Thread>& threads) {
  u64 count = 0;
  for (const Thread& thread : threads) count += thread.stacks.size();
  return count;
}

// Returns the number of nodes that went.
u64 fold_light_paths(std::vector<Thread>& threads, u64 max_nodes) {
  const u64 before = node_count(threads);
  if (before <= max_nodes) return 0;
  const MetricWeights metric_weights = weigh_metrics(threads);
  std::vector<std::vector<Rank>> ranks(threads.size());
  parallel_for_rows(before, threads.size(), [&](size_t i) { ranks[i] = rank_nodes(threads[i], metric_weights); });
  std::vector<u64> slots(kAlwaysKept + 1);
  for (size_t i = 0; i < threads.size(); i++) count_slots(threads[i].stacks, ranks[i], slots);

  // Open frames that fill the limit by themselves must not push out every heavy path.
  const u64 allowed = std::max(max_nodes, slots[kAlwaysKept] + max_nodes / 2);
  Rank least_kept = kAlwaysKept;
  for (u64 kept = slots[least_kept]; least_kept > 0 && (kept += slots[least_kept - 1]) <= allowed;) least_kept--;

  parallel_for_rows(before, threads.size(), [&](size_t i) {
    if (std::ranges::all_of(ranks[i], [&](Rank rank) { return rank >= least_kept; })) return;
    fold_keeping_totals(threads[i], [&] { drop_light_nodes(threads[i], ranks[i], least_kept); });
  });
  return before - node_count(threads);
}

// Each thread has roots, open frames and folded totals of its own, which folding cannot bound. Returns the number of
// threads that went.
u64 sum_threads_if_too_many(std::vector<Thread>& threads, u64 max_nodes) {
  constexpr u64 kAlwaysAffordable = 250'000;
  u64 rows = 0;
  for (const Thread& thread : threads) rows += 1 + thread.stacks.size() + thread.folded.size();
  if (threads.size() < 2 || rows / 2 <= std::max(max_nodes, kAlwaysAffordable)) return 0;
  const size_t before = threads.size();
  sum_threads_by_name(threads);
  return before - threads.size();
}

}  // namespace

std::vector<Gap> fold_stacks(std::vector<Thread>& threads, StackLimits limits) {
  std::vector<Gap> gaps;
  const auto note = [&](u64 count, std::string detail) {
    if (count > 0) gaps.push_back({.kind = GapKind::stacks_folded, .detail = std::move(detail), .count = count});
  };
  std::vector<u64> shortened(threads.size());
  parallel_for_rows(node_count(threads), threads.size(),
                    [&](size_t i) { shortened[i] = fold_deep_stacks(threads[i], std::max<u64>(limits.max_depth, 3)); });
  note(std::reduce(shortened.begin(), shortened.end()),
       fmt::format("stacks deeper than {} frames; raise --max-depth", limits.max_depth));
  note(fold_light_paths(threads, limits.max_nodes),
       fmt::format("the lightest of more than {} call paths; raise --max-nodes", limits.max_nodes));
  note(sum_threads_if_too_many(threads, limits.max_nodes),
       "threads were summed with others of the same name; raise --max-nodes");
  return gaps;
}

void fold_stacks(Profile& profile, StackLimits limits) {
  const auto fold = [&](std::vector<Thread>& threads) {
    std::vector<Gap> gaps = fold_stacks(threads, limits);
    move_rows(profile.gaps, gaps);
  };
  fold(profile.threads);
  for (RegionPart& part : profile.region_parts) fold(part.counts.threads);
}

}  // namespace tally
