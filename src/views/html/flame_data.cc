#include "views/html/flame_data.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/support/greatest_first.h"
#include "base/support/saturate.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/stack_builder.h"
#include "views/html/limits.h"

namespace tally::html {
namespace {

// A program's root is a frame of no module, at an address past those of the placeholders.
constexpr u64 kFirstProgram = 16;

// The greatest weight that must be left out to keep at most `limit`.
u64 cut_off(std::vector<u64> weights, size_t limit) {
  std::erase(weights, 0);
  if (weights.size() <= limit) return 0;
  std::ranges::nth_element(weights, weights.begin() + static_cast<i64>(limit), std::greater());
  return weights[limit];
}

// Keeps each function's heaviest stack too, so that a search finds a place for it. It adds about `room` nodes at most.
void keep_heaviest_stacks(std::span<const StackNode> nodes, const std::vector<u64>& weights, size_t room,
                          std::vector<bool>& is_kept) {
  FrameIndex frames;
  std::vector<u32> heaviest;
  for (u32 i = 0; i < nodes.size(); i++) {
    if (weights[i] == 0) continue;
    const u32 frame = frames.intern(nodes[i].frame);
    if (frame == heaviest.size()) heaviest.push_back(i);
    if (weights[i] > weights[heaviest[frame]]) heaviest[frame] = i;
  }
  sort_greatest_first(heaviest, [&](u32 node) { return weights[node]; });
  for (size_t i = 0, added = 0; i < heaviest.size() && added < room; i++) {
    for (u32 node = heaviest[i]; node != kNoNode && !is_kept[node]; node = nodes[node].parent, added++) {
      is_kept[node] = true;
    }
  }
}

// `name_of(node)` is null for a node to leave out, with all below it. `fill(node, row)` appends the rest of a row.
template <typename NameOf, typename Fill>
Json rows_of(std::span<const StackNode> nodes, const std::vector<u64>& weights, const NameOf& name_of,
             const Fill& fill) {
  std::vector<u32> row_of(nodes.size(), kNoNode);
  Json rows = Json::array();
  u64 cut = 0;
  for (u32 i = 0; i < nodes.size(); i++) {
    const u32 parent = nodes[i].parent;
    if (weights[i] == 0 || (parent != kNoNode && row_of[parent] == kNoNode)) continue;
    Json name = name_of(i);
    if (name.is_null()) {
      cut = std::max(cut, weights[i]);
      continue;
    }
    row_of[i] = rows.size();
    rows.push_back(Json::array({std::move(name), parent == kNoNode ? Json() : Json(row_of[parent]), weights[i]}));
    fill(i, rows.back());
  }
  return Json::object({{"rows", std::move(rows)}, {"cut", cut}});
}

// A stack that is being followed from its leaf up: `row` spells the frames so far, and `next` is the node above them.
struct Climber {
  u32 row = kNoNode;
  u32 next = kNoNode;
  u64 weight = 0;
};

}  // namespace

FlameTree::FlameTree(const Profile& profile, const PartIndex& functions, const StackExactness& exactness)
    : profile_(profile), functions_(functions), exactness_(exactness) {
  std::vector<Thread> trees = threads_by_program(profile);
  for (Thread& tree : trees) {
    u32 root = kNoNode;
    if (trees.size() > 1 && !tree.program.empty()) {
      root = tree_.stacks.size();
      tree_.stacks.push_back({{kNoModule, kFirstProgram + programs_.size()}});
      programs_.push_back(tree.program);
      is_exact_.push_back(true);
    }
    std::ranges::copy(exactness.of_nodes(tree.stacks), std::back_inserter(is_exact_));
    const u32 first = tree_.stacks.size();
    for (StackNode& node : tree.stacks) node.parent = node.parent == kNoNode ? root : first + node.parent;
    for (Series& series : tree.series) {
      for (Series::Row& row : series.rows) row.place += first;
    }
    tree_.stacks.insert(tree_.stacks.end(), tree.stacks.begin(), tree.stacks.end());
    std::ranges::move(tree.series, std::back_inserter(tree_.series));
    std::ranges::copy(tree.folded, std::back_inserter(tree_.folded));
    tree = {};
  }
}

const std::string* FlameTree::program_of(Frame frame) const {
  const bool is_program = frame.module == kNoModule && frame.address - kFirstProgram < programs_.size();
  return is_program ? &programs_[frame.address - kFirstProgram] : nullptr;
}

Json FlameTree::name_of(Frame frame) const {
  return program_of(frame) != nullptr ? Json(*program_of(frame)) : functions_.link_to(frame);
}

void FlameTree::pair(FlameTree& a, FlameTree& b) {
  std::unordered_map<std::string, u32> names;
  StackBuilder paths;
  for (FlameTree* side : {&a, &b}) {
    FrameIndex frames;
    std::vector<u32> frame_names;
    for (const StackNode& node : side->tree_.stacks) {
      const u32 frame = frames.intern(node.frame);
      if (frame == frame_names.size()) {
        const std::string* program = side->program_of(node.frame);
        const std::string name = program != nullptr ? *program : pairing_name(side->profile_, node.frame);
        frame_names.push_back(names.try_emplace(name, names.size()).first->second);
      }
      const u32 parent = node.parent == kNoNode ? kNoNode : side->name_paths_[node.parent];
      side->name_paths_.push_back(paths.child(parent, {0, frame_names[frame]}));
    }
  }
  a.other_ = &b;
  b.other_ = &a;
  a.name_path_count_ = b.name_path_count_ = paths.nodes().size();
}

// Clones of a function share one name, so a path of names may have more than one node.
std::vector<u64> FlameTree::weights_by_names(std::string_view metric) const {
  const std::vector<u64> weights = inclusive_values(tree_.stacks, node_values(tree_, metric));
  std::vector<u64> sums(name_path_count_);
  for (size_t i = 0; i < weights.size(); i++) add_to(sums[name_paths_[i]], weights[i]);
  return sums;
}

Json FlameTree::top_down(std::string_view metric, size_t limit) const {
  const std::vector<StackNode>& nodes = tree_.stacks;
  const std::vector<u64> own = node_values(tree_, metric);
  const std::vector<u64> weights = inclusive_values(nodes, own);
  const u64 too_light = cut_off(weights, limit);
  std::vector<bool> is_kept(nodes.size());
  for (size_t i = 0; i < nodes.size(); i++) is_kept[i] = weights[i] > too_light;
  if (too_light > 0) keep_heaviest_stacks(nodes, weights, limit, is_kept);

  const bool compares =
      other_ != nullptr && std::ranges::count(metrics_of(other_->profile_), metric, &Metric::name) > 0;
  const std::vector<u64> here = compares ? weights_by_names(metric) : std::vector<u64>();
  const std::vector<u64> there = compares ? other_->weights_by_names(metric) : std::vector<u64>();
  const auto name = [&](u32 i) { return is_kept[i] ? name_of(nodes[i].frame) : Json(); };
  return rows_of(nodes, weights, name, [&](u32 i, Json& row) {
    const bool is_own_exact = is_exact_[i] && !exactness_.estimates().has(nodes[i].frame, Estimate::path_self, metric);
    row.insert(row.end(), {is_exact_[i] ? 1 : 0, own[i], is_own_exact ? 1 : 0, nodes[i].calls});
    if (compares) row.insert(row.end(), {here[name_paths_[i]], there[name_paths_[i]]});
  });
}

// The whole inverted tree has a node for each frame of each stack, which is far too many. So all stacks climb one level
// at a time, and those whose row has become too light to keep stop there.
Json FlameTree::bottom_up(std::string_view metric, size_t limit) const {
  const std::vector<StackNode>& nodes = tree_.stacks;
  StackBuilder inverted;
  const auto add = [&](u32 row, Frame frame, u64 weight) {
    const u32 child = inverted.child(row, frame == kFoldedMiddle ? kFoldedCalls : frame);
    add_to(inverted[child].self, weight);
    return child;
  };
  // Folding keeps these two metrics for each function, but not the stacks that they belong to.
  const bool can_unfold = metric == kInstructions || metric == kCalls;
  for (const FoldedTotal& total : tree_.folded) {
    const u64 weight = metric == kCalls ? total.calls : total.self;
    if (can_unfold && total.caller.module == kNoModule) add(add(kNoNode, total.callee, weight), kFoldedCalls, weight);
  }
  std::vector<Climber> climbers;
  const std::vector<u64> own = node_values(tree_, metric);
  for (u32 i = 0; i < nodes.size(); i++) {
    if (own[i] > 0 && !(can_unfold && nodes[i].frame == kFoldedCalls)) climbers.push_back({kNoNode, i, own[i]});
  }

  std::vector<u64> weights;
  u64 too_light = 0;
  u64 too_light_a_root = 0;
  for (size_t depth = 0; depth == 0 || (depth < kMaxBottomUpDepth && !climbers.empty()); depth++) {
    for (Climber& climber : climbers) {
      climber.row = add(climber.row, nodes[climber.next].frame, climber.weight);
      climber.next = nodes[climber.next].parent;
    }
    weights.resize(inverted.nodes().size());
    std::ranges::transform(inverted.nodes(), weights.begin(), &StackNode::self);
    too_light = cut_off(weights, limit);
    if (depth == 0) too_light_a_root = too_light;
    std::erase_if(climbers, [&](const Climber& c) { return c.next == kNoNode || weights[c.row] <= too_light; });
  }

  const std::vector<StackNode>& rows = inverted.nodes();
  // Light roots stay, so that a search finds each function.
  const auto name = [&](u32 i) {
    return weights[i] > (rows[i].parent == kNoNode ? too_light_a_root : too_light) ? name_of(rows[i].frame) : Json();
  };
  Json data = rows_of(rows, weights, name, [&](u32 i, Json& row) {
    u32 root = i;
    while (rows[root].parent != kNoNode) root = rows[root].parent;
    const Frame function = rows[root].frame;
    row.push_back((root == i ? exactness_.of_self(function, metric) : exactness_.of_paths_to(function)) ? 1 : 0);
  });
  if (!climbers.empty()) data["maxDepth"] = kMaxBottomUpDepth;
  return data;
}

}  // namespace tally::html
