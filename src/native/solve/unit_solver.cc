#include "native/solve/unit_solver.h"

#include <algorithm>
#include <numeric>

namespace tally::solve {

u32 UnitSolver::local_of(u32 block) const {
  if (block < graph_.functions[function_].first_block || block >= graph_.end_block(function_)) {
    function_ = graph_.function_of(block);
  }
  return graph_.functions[function_].blocks_before + block - graph_.functions[function_].first_block;
}

void UnitSolver::begin(const abi::Unit& unit, const std::vector<u64> (&counters)[2]) {
  counters_ = &counters;
  flows_.clear();
  first_counters_.clear();
  doors_.clear();
  for_each_block(graph_, unit, [&](u32 index, u32 first_counter) {
    const abi::Block& block = graph_.blocks[index];
    const u64* own = counters[block.has(abi::kIsHot) ? 1 : 0].data() + first_counter;
    BlockFlow flow{index, first_counter + abi::counters_before(block, abi::kHasEntryEdge)};
    if (block.has(abi::kCountsDoor) && own[0] != 0) doors_.push_back({index, 0, false, static_cast<i64>(own[0])});
    if (block.exit == abi::Exit::table) {
      const u64* entries = own + abi::counters_before(block, abi::kHasEntryEdge);
      flow.body = std::accumulate(entries, entries + graph_.tables[block.taken].size, u64{0});
    }
    flows_.push_back(flow);
    first_counters_.push_back(first_counter);
  });
}

void UnitSolver::add_edges(u32 local) {
  BlockFlow& flow = flows_[local];
  const abi::Block& block = graph_.blocks[flow.block];
  const u64* counters = (*counters_)[block.has(abi::kIsHot) ? 1 : 0].data() + first_counters_[local];
  const auto number = [this](u32 other) { return local_of(other); };
  abi::for_each_flow_edge(block, local, number, [&](const abi::FlowEdge& edge) {
    u64* count = edge.role == abi::kCountsBody    ? &flow.body
                 : edge.role == abi::kCountsTaken ? &flow.taken
                 : edge.role == abi::kCountsNext  ? &flow.next
                                                  : nullptr;
    if (block.has(edge.role) || (edge.role == abi::kCountsBody && block.body_is_known())) {
      const u64 known = block.has(edge.role) ? counters[abi::counters_before(block, edge.role)] : flow.body;
      if (count != nullptr) *count = known;
      surplus_[edge.from] -= known;
      surplus_[edge.to] += known;
      return;
    }
    forest_.add_edge(static_cast<u32>(unknowns_.size()), edge.from, edge.to);
    unknowns_.push_back({edge.from, count});
  });
}

void UnitSolver::inject(const Injection& injection) {
  const u32 local = local_of(injection.block);
  u32 node = abi::start_node(local);
  if (injection.is_counted) {
    const auto number = [this](u32 other) { return local_of(other); };
    abi::for_each_flow_edge(graph_.blocks[injection.block], local, number, [&](const abi::FlowEdge& edge) {
      if (edge.role == abi::kCountsBody) node = edge.to;
    });
  }
  surplus_[node] += injection.count;
}

void UnitSolver::solve(std::vector<Injection>& injections) {
  injections.insert(injections.end(), doors_.begin(), doors_.end());
  std::ranges::sort(injections, {}, &Injection::block);
  unknowns_.clear();
  surplus_.assign(abi::node_count(flows_.size()), 0);
  forest_.reset(abi::node_count(flows_.size()));
  for (u32 local = 0; local < flows_.size(); local++) add_edges(local);
  for (const Injection& injection : injections) inject(injection);
  forest_.peel([this](u32 leaf, u32 index, u32 neighbour) {
    const Unknown& edge = unknowns_[index];
    if (edge.count != nullptr) *edge.count = edge.from == leaf ? surplus_[leaf] : -surplus_[leaf];
    surplus_[neighbour] += surplus_[leaf];
  });
}

}  // namespace tally::solve
