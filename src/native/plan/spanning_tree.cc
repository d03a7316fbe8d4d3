#include "native/plan/spanning_tree.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/support/leaf_peeler.h"

namespace tally::plan {

DisjointSets::DisjointSets(u32 size) : parents_(size) { std::iota(parents_.begin(), parents_.end(), 0); }

u32 DisjointSets::find(u32 member) {
  while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
  return member;
}

bool DisjointSets::join(u32 a, u32 b) {
  a = find(a);
  b = find(b);
  parents_[std::max(a, b)] = std::min(a, b);
  return a != b;
}

std::vector<bool> maximum_spanning_forest(u32 nodes, std::span<const WeightedEdge> edges) {
  // Costs are not negative, so their bits sort as they do.
  std::vector<u64> order(edges.size());
  for (size_t i = 0; i < edges.size(); i++) order[i] = u64{~std::bit_cast<u32>(edges[i].cost)} << 32 | i;
  std::ranges::sort(order);
  DisjointSets trees(nodes);
  std::vector<bool> in_forest(edges.size());
  for (const u64 key : order) {
    const auto i = static_cast<u32>(key);
    in_forest[i] = trees.join(edges[i].from, edges[i].to);
  }
  return in_forest;
}

std::vector<i32> potentials(u32 nodes, std::span<const WeightedEdge> edges, const std::vector<bool>& in_forest) {
  LeafPeeler forest;
  forest.reset(nodes);
  for (u32 i = 0; i < edges.size(); i++) {
    if (in_forest[i]) forest.add_edge(i, edges[i].from, edges[i].to);
  }
  std::vector<std::pair<u32, u32>> leaves_first;
  forest.peel([&](u32 leaf, u32 edge, u32) { leaves_first.emplace_back(leaf, edge); });
  std::vector<i32> result(nodes);
  for (size_t i = leaves_first.size(); i-- > 0;) {
    const u32 node = leaves_first[i].first;
    const WeightedEdge& edge = edges[leaves_first[i].second];
    result[node] = node == edge.to ? result[edge.from] + edge.length : result[edge.to] - edge.length;
  }
  return result;
}

}  // namespace tally::plan
