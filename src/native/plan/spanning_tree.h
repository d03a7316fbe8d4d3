// Flow is conserved at every node, so the counts on a spanning tree follow from those on the other edges. Keeping the
// dearest edges in the tree leaves the cheapest to be counted.
#pragma once

#include <span>
#include <vector>

#include "base/support/integers.h"

namespace tally::plan {

struct WeightedEdge {
  u32 from = 0;
  u32 to = 0;
  float cost = 0;  // of putting code on it
  i32 length = 0;  // in instructions
};

// For each edge, whether it is in a spanning forest of the greatest cost. Of equal edges, the earlier one wins.
std::vector<bool> maximum_spanning_forest(u32 nodes, std::span<const WeightedEdge> edges);

// For each node, the length of the way to it through the forest; from node 0, where that is in its tree.
std::vector<i32> potentials(u32 nodes, std::span<const WeightedEdge> edges, const std::vector<bool>& in_forest);

class DisjointSets {
 public:
  explicit DisjointSets(u32 size);

  // The least member of the set.
  u32 find(u32 member);
  // False if they were in one set already.
  bool join(u32 a, u32 b);

 private:
  std::vector<u32> parents_;
};

}  // namespace tally::plan
