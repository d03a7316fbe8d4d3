#include "views/html/call_data.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/support/greatest_first.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/stack_exactness.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "views/html/limits.h"

namespace tally::html {
namespace {

// All stacks as one tree in preorder. If several programs ran, each has a root of its own, which is no function.
struct FlameTree {
  std::vector<StackNode> nodes;  // `self` is in the chosen metric
  std::vector<bool> is_exact;
  std::map<u32, std::string> programs;  // by node

  FlameTree(const Profile& profile, std::string_view metric) {
    const StackExactness exactness(profile);
    const std::vector<Thread> trees = threads_by_program(profile);
    for (const Thread& tree : trees) {
      u32 root = kNoNode;
      if (trees.size() > 1 && !tree.program.empty()) {
        root = nodes.size();
        programs[root] = tree.program;
        nodes.emplace_back();
        is_exact.push_back(true);
      }
      const u32 first = nodes.size();
      const std::vector<u64> values = node_values(tree, metric);
      for (size_t i = 0; i < values.size(); i++) {
        const StackNode& node = tree.stacks[i];
        nodes.push_back({node.frame, node.parent == kNoNode ? root : first + node.parent, node.calls, values[i]});
      }
      std::ranges::copy(exactness.of_nodes(tree.stacks), std::back_inserter(is_exact));
    }
  }
};

// Gives equal ids to stacks of two profiles whose functions have equal names.
class StackPairing {
 public:
  std::vector<u32> ids_of(const Profile& profile, const FlameTree& tree) {
    const std::vector<StackNode>& nodes = tree.nodes;
    FrameIndex frames;
    std::vector<u32> frame_names;
    std::vector<u32> ids(nodes.size());
    for (size_t i = 0; i < nodes.size(); i++) {
      const u32 frame = frames.intern(nodes[i].frame);
      if (frame == frame_names.size()) {
        frame_names.push_back(names_.try_emplace(pairing_name(profile, nodes[i].frame), names_.size()).first->second);
      }
      const u64 parent = nodes[i].parent == kNoNode ? kNoNode : ids[nodes[i].parent];
      const auto program = tree.programs.find(i);
      const u32 name = program != tree.programs.end() ? names_.try_emplace(program->second, names_.size()).first->second
                                                      : frame_names[frame];
      ids[i] = stacks_.try_emplace(parent << 32 | name, stacks_.size()).first->second;
    }
    return ids;
  }

  size_t size() const { return stacks_.size(); }

 private:
  std::unordered_map<std::string, u32> names_;
  std::unordered_map<u64, u32> stacks_;
};

struct PairedWeights {
  u64 own = 0;  // clones of a function share one name, so this may be more than one node's weight
  u64 other = 0;
};

std::vector<PairedWeights> paired_weights(const Profile& profile, const FlameTree& tree,
                                          const std::vector<u64>& weights, const Profile& other,
                                          std::string_view metric) {
  StackPairing pairing;
  const FlameTree other_tree(other, metric);
  const std::vector<u64> other_weights = inclusive_weights(other_tree.nodes);
  const std::vector<u32> other_ids = pairing.ids_of(other, other_tree);
  const std::vector<u32> ids = pairing.ids_of(profile, tree);
  std::vector<PairedWeights> by_id(pairing.size());
  for (size_t i = 0; i < other_ids.size(); i++) add_to(by_id[other_ids[i]].other, other_weights[i]);
  for (size_t i = 0; i < ids.size(); i++) add_to(by_id[ids[i]].own, weights[i]);
  std::vector<PairedWeights> result(ids.size());
  for (size_t i = 0; i < ids.size(); i++) result[i] = by_id[ids[i]];
  return result;
}

// The greatest weight that must be left out to keep at most `limit`.
u64 cut_off(std::vector<u64> weights, size_t limit) {
  if (weights.size() <= limit) return 0;
  std::ranges::nth_element(weights, weights.begin() + static_cast<i64>(limit), std::greater());
  return weights[limit];
}

}  // namespace

Json flame_data(const Profile& profile, const FunctionList& functions, std::string_view metric, const Profile* other,
                std::vector<std::string>& left_out) {
  const FlameTree tree(profile, metric);
  const std::vector<StackNode>& nodes = tree.nodes;
  const std::vector<u64> weights = inclusive_weights(nodes);
  const bool is_paired = other != nullptr && has_stacks(*other);
  const auto paired = is_paired ? paired_weights(profile, tree, weights, *other, metric) : std::vector<PairedWeights>();
  const u64 too_light = cut_off(weights, kMaxFlameNodes);
  std::vector<u32> depths(nodes.size(), kNoNode);
  std::vector<Json> rows;
  size_t dropped = 0;
  for (size_t i = 0; i < nodes.size(); i++) {
    const StackNode& node = nodes[i];
    const bool is_known = node.frame.module == kNoModule || functions.index_of(node.frame) != FunctionList::kAbsent;
    if (weights[i] <= too_light || !is_known || (node.parent != kNoNode && depths[node.parent] == kNoNode)) {
      dropped += weights[i] > 0 ? 1 : 0;
      continue;
    }
    depths[i] = node.parent == kNoNode ? 0 : depths[node.parent] + 1;
    const auto program = tree.programs.find(i);
    const Json name = program != tree.programs.end() ? Json(program->second) : functions.link_to(node.frame);
    std::vector<Json> row{name, depths[i], weights[i], node.self, node.calls, tree.is_exact[i] ? 1 : 0};
    if (is_paired) row.insert(row.end(), {paired[i].own, paired[i].other});
    rows.emplace_back(std::move(row));
  }
  if (dropped > 0) {
    left_out.push_back(
        fmt::format("The flame graph leaves out {} of {} stacks, of at most {} {} each. Their callers' "
                    "widths include them.",
                    with_separators(dropped), with_separators(nodes.size()), with_separators(too_light), metric));
  }
  return Json(std::move(rows));
}

Json arc_data(const Profile& profile, const FunctionList& functions, std::string_view metric,
              std::vector<std::string>& left_out) {
  std::vector<CallArc> arcs = has_stacks(profile) ? call_arcs(profile, metric) : edge_arcs(profile);
  const size_t all = arcs.size();
  std::erase_if(arcs, [&](const CallArc& arc) {
    return functions.index_of(arc.caller) == FunctionList::kAbsent ||
           functions.index_of(arc.callee) == FunctionList::kAbsent;
  });
  sort_greatest_first(arcs, [](const CallArc& arc) { return std::pair(arc.inclusive, arc.calls); });
  arcs.resize(std::min(arcs.size(), kMaxArcs));
  if (arcs.size() < all) {
    left_out.push_back(
        fmt::format("Callers and callees leave out {} of {} pairs: the lightest, and those of folded frames.",
                    with_separators(all - arcs.size()), with_separators(all)));
  }
  return array_of(arcs, [&](const CallArc& arc) {
    return Json::array({functions.link_to(arc.caller), functions.link_to(arc.callee), arc.calls,
                        has_stacks(profile) ? Json(arc.inclusive) : Json(), arc.is_exact ? 1 : 0});
  });
}

}  // namespace tally::html
