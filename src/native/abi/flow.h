// The flow graph that the planner puts counters on and the solver solves. Both take it from here, so they agree.
//
// One node stands for all that is outside the unit. Every call leads there and comes back by another edge, so frames
// that never return, or return twice, break nothing. A block has a node at its start, and with two ways out a second
// one at its end; its body is an edge too, whose counter can sit wherever in the block the flags are dead.
#pragma once

#include "native/abi/graph.h"

namespace tally::abi {

constexpr u32 kOutside = 0;

// `local` numbers a block within its unit.
constexpr u32 start_node(u32 local) { return 1 + 2 * local; }
constexpr u32 end_node(u32 local) { return 2 + 2 * local; }
constexpr u32 node_count(u32 blocks) { return 1 + 2 * blocks; }

struct FlowEdge {
  BlockFlag role;  // the flag that gives it a counter
  u32 from;
  u32 to;
};

// `local_of` gives the local number of any block of the same unit.
template <typename LocalOf, typename Visit>
void for_each_flow_edge(const Block& block, u32 local, const LocalOf& local_of, const Visit& visit) {
  const auto node = [&](Link link, u32 target) {
    return link == Link::local ? start_node(local_of(target)) : kOutside;
  };
  if (block.has(kHasEntryEdge)) visit(FlowEdge{kCountsEntry, kOutside, start_node(local)});
  switch (block.exit) {
    case Exit::fall: return visit(FlowEdge{kCountsBody, start_node(local), node(block.next_link, block.next)});
    case Exit::jump: return visit(FlowEdge{kCountsBody, start_node(local), node(block.taken_link, block.taken)});
    case Exit::branch:
      visit(FlowEdge{kCountsBody, start_node(local), end_node(local)});
      visit(FlowEdge{kCountsTaken, end_node(local), node(block.taken_link, block.taken)});
      return visit(FlowEdge{kCountsNext, end_node(local), node(block.next_link, block.next)});
    default:
      visit(FlowEdge{kCountsBody, start_node(local), kOutside});
      if (block.next_link != Link::none) visit(FlowEdge{kCountsNext, kOutside, node(block.next_link, block.next)});
  }
}

}  // namespace tally::abi
