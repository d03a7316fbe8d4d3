#pragma once

#include <vector>

#include "base/support/integers.h"

namespace tally {

// Visits the edges of a forest from its leaves inwards, removing each leaf in turn. Node 0 is never treated as a leaf.
//
// It needs no lists of neighbours. Each node keeps the XOR of its edges' ids, and removing an edge XORs that id out
// again. So once a node has one edge left, what remains is the id of that edge. Its neighbour is found in the same way.
class LeafPeeler {
 public:
  void reset(u32 nodes) { nodes_.assign(nodes, {}); }

  void add_edge(u32 edge, u32 from, u32 to) {
    toggle(from, edge, to, 1);
    toggle(to, edge, from, 1);
  }

  // Calls `visit(leaf, edge, neighbour)` for every edge.
  template <typename Visit>
  void peel(const Visit& visit) {
    for (u32 start = 1; start < nodes_.size(); start++) {
      for (u32 leaf = start; leaf != 0 && nodes_[leaf].degree == 1;) {
        const Node node = nodes_[leaf];
        visit(leaf, node.edges, node.neighbours);
        nodes_[leaf].degree = 0;
        toggle(node.neighbours, node.edges, leaf, -1);
        leaf = node.neighbours;
      }
    }
  }

 private:
  struct Node {
    i32 degree;
    u32 edges;
    u32 neighbours;
  };

  void toggle(u32 node, u32 edge, u32 neighbour, i32 change) {
    nodes_[node].degree += change;
    nodes_[node].edges ^= edge;
    nodes_[node].neighbours ^= neighbour;
  }

  std::vector<Node> nodes_;
};

}  // namespace tally
