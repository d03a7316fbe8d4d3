// Solves the flow graph of one unit (abi/flow.h).
//
// The edges without a counter form a forest. A leaf has one such edge, and flow is conserved, so that edge's count
// follows from the leaf's others; it is then known, and its neighbour may become a leaf.
#pragma once

#include <span>
#include <vector>

#include "base/support/leaf_peeler.h"
#include "native/abi/flow.h"

namespace tally::solve {

// Control that came into a block by no edge of the graph, or with a negative count left it by none.
struct Injection {
  u32 block = 0;
  u8 done = 0;              // the instructions of the block that lie before the place
  bool is_counted = false;  // the body's counter lies before it too
  i64 count = 0;
};

// In 64-bit arithmetic that wraps, since flow on the way to a solution may be negative.
struct BlockFlow {
  u32 block = 0;
  u32 first_table_counter = 0;
  u64 body = 0;  // at the body's counter
  u64 taken = 0;
  u64 next = 0;
};

class UnitSolver {
 public:
  explicit UnitSolver(const abi::Graph& graph) : graph_(graph) {}

  // Lists the unit's blocks, and takes the counts of its counters and tables. `counters` are its cold and its hot ones.
  void begin(const abi::Unit& unit, const std::vector<u64> (&counters)[2]);
  // For a body that a site counts.
  void add_to_body(u32 block, u64 count) { flows_[local_of(block)].body += count; }
  // Adds to `injections` the entries that doors counted, and sorts them by block.
  void solve(std::vector<Injection>& injections);

  std::span<const BlockFlow> flows() const { return flows_; }
  u32 local_of(u32 block) const;

 private:
  struct Unknown {
    u32 from;
    u64* count;  // null for an entry
  };

  void add_edges(u32 local);
  void inject(const Injection& injection);

  const abi::Graph& graph_;
  const std::vector<u64> (*counters_)[2] = nullptr;
  mutable u32 function_ = 0;  // the last that local_of() found
  std::vector<BlockFlow> flows_;
  std::vector<u32> first_counters_;
  std::vector<Injection> doors_;
  std::vector<Unknown> unknowns_;
  std::vector<u64> surplus_;  // by node: known inflow less known outflow
  LeafPeeler forest_;
};

// Calls `visit(block, index of its first counter among the unit's cold or hot ones)`.
template <typename Visit>
void for_each_block(const abi::Graph& graph, const abi::Unit& unit, const Visit& visit) {
  u32 next_counter[2] = {};
  for (u32 member = unit.first_member; member < unit.first_member + unit.members; member++) {
    const u32 function = graph.members[member];
    for (u32 index = graph.functions[function].first_block, end = graph.end_block(function); index < end; index++) {
      const abi::Block& block = graph.blocks[index];
      u32& counter = next_counter[block.has(abi::kIsHot) ? 1 : 0];
      visit(index, counter);
      counter += abi::counters_before(block, abi::kHasEntryEdge);
      if (block.exit == abi::Exit::table) counter += graph.tables[block.taken].size;
    }
  }
}

}  // namespace tally::solve
