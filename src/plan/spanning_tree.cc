#include "plan/spanning_tree.h"

#include <algorithm>
#include <bit>
#include <numeric>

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
  // A leaf has one edge left, which is the exclusive or of those that it has not lost.
  std::vector<u32> degree(nodes);
  std::vector<u32> last_edge(nodes);
  for (u32 i = 0; i < edges.size(); i++) {
    if (!in_forest[i]) continue;
    for (const u32 node : {edges[i].from, edges[i].to}) {
      degree[node]++;
      last_edge[node] ^= i;
    }
  }
  std::vector<u32> leaves_first;
  for (u32 start = 1; start < nodes; start++) {
    for (u32 node = start; node != 0 && degree[node] == 1;) {
      const u32 edge = last_edge[node];
      leaves_first.push_back(node);
      degree[node] = 0;
      node = edges[edge].from ^ edges[edge].to ^ node;
      degree[node]--;
      last_edge[node] ^= edge;
    }
  }
  std::vector<i32> result(nodes);
  for (size_t i = leaves_first.size(); i-- > 0;) {
    const u32 node = leaves_first[i];
    const WeightedEdge& edge = edges[last_edge[node]];
    result[node] = node == edge.to ? result[edge.from] + edge.length : result[edge.to] - edge.length;
  }
  return result;
}

}  // namespace tally::plan
