// Chooses the edges of a unit that get a counter, and for stacks or a clock those that get a step.
//
// A step adds a number of instructions to a sum, and is placed like a counter. Along the edges of a spanning tree the
// sum falls behind by an amount that is fixed for each node, its potential; every other edge adds what has been missed.
// Outside the unit nothing is missed. So in `A: 3 instructions; if (c) B: 4 instructions; C: 2 instructions; ret`, one
// way into C adds the difference of 4, and the `ret` adds 5.
#include <limits>

#include "binary/cfg/passes.h"
#include "native/abi/flow.h"
#include "native/plan/passes.h"
#include "native/plan/spanning_tree.h"

namespace tally::plan {
namespace {

// Relative to a plain increment.
constexpr float kCostOfSavingFlags = 5;
constexpr float kCostOfDetour = 2.5F;
constexpr float kCostOfInverting = 1.2F;

class CounterPlacer {
 public:
  CounterPlacer(const cfg::Program& program, const Options& options, Plan& plan)
      : program_(program),
        plan_(plan),
        options_(options),
        changed_(options.has_steps ? x86::kAllFlags : x86::kFlagsOfIncrement) {}

  void run(const abi::Unit& unit) {
    const auto local_of = [&](u32 block) {
      const abi::Function& function = plan_.functions[program_.blocks[block].function];
      return function.blocks_before + block - function.first_block;
    };
    for_each_block(program_, plan_, unit, [&](u32 index) {
      choose_pivot(index);
      abi::for_each_flow_edge(plan_.blocks[index], local_of(index), local_of, [&](const abi::FlowEdge& edge) {
        const i32 length = edge.role == abi::kCountsBody ? plan_.blocks[index].instructions : 0;
        edges_.push_back({edge.from, edge.to, cost_of(index, edge.role), length});
        owners_.push_back({index, edge.role});
      });
      blocks_.push_back(index);
    });
    choose_counters();
    if (options_.has_steps) choose_steps();
  }

 private:
  struct Owner {
    u32 block;
    abi::BlockFlag role;
  };

  // The first place where the flags are dead, which keeps a compare next to its branch.
  void choose_pivot(u32 index) {
    const cfg::Block& block = program_.blocks[index];
    const std::span code = program_.instructions_of(block);
    BlockPlan& details = plan_.details[index];
    details.pivot_flags = block.live_in;
    x86::Flags live = block.live_out;
    for (size_t i = code.size(); i-- > 0;) {
      live = cfg::live_before(code[i], live);
      if ((live & changed_) != 0) continue;
      details.pivot = static_cast<u8>(i);
      details.pivot_flags = live;
    }
  }

  float flags_cost(x86::Flags live) const { return (live & changed_) != 0 ? kCostOfSavingFlags : 1; }
  float flags_cost_at(u32 block) const { return block == cfg::kNone ? 1 : flags_cost(program_.blocks[block].live_in); }

  float cost_of(u32 index, abi::BlockFlag role) const {
    const abi::Block& block = plan_.blocks[index];
    const BlockPlan& details = plan_.details[index];
    const Weight weight = details.weight;
    if (role == abi::kCountsEntry) return weight.runs * flags_cost_at(index);
    if (role == abi::kCountsBody) return weight.runs * flags_cost(details.pivot_flags);
    const bool is_taken = role == abi::kCountsTaken;
    const float own = is_taken ? weight.taken : weight.not_taken();
    const float cost = own * flags_cost_at(is_taken ? block.taken : block.next);
    if (block.exit != abi::Exit::branch || is_taken == details.taken_follows) return cost;
    // Code on the edge that jumps needs a stub, or else the branch is inverted and the other edge jumps too.
    const float other = is_taken ? weight.not_taken() : weight.taken;
    return cost + std::min(own * (kCostOfDetour - 1), other * kCostOfInverting + own * 0.2F);
  }

  bool is_known(const Owner& owner) const {
    return owner.role == abi::kCountsBody && plan_.blocks[owner.block].body_is_known();
  }

  void choose_counters() {
    std::vector<WeightedEdge> unknown = edges_;
    for (size_t i = 0; i < unknown.size(); i++) {
      if (is_known(owners_[i])) unknown[i].from = unknown[i].to;
    }
    const std::vector<bool> in_tree = maximum_spanning_forest(abi::node_count(blocks_.size()), unknown);
    for (size_t i = 0; i < owners_.size(); i++) {
      if (is_known(owners_[i]) || (in_tree[i] && !options_.counts_every_edge)) continue;
      plan_.blocks[owners_[i].block].flags |= owners_[i].role;
      // An edge that has code already is a little cheaper to put more on.
      edges_[i].cost *= 0.8F;
    }
  }

  void choose_steps() {
    const size_t real_edges = edges_.size();
    for (size_t i = 0; i < real_edges && options_.has_stacks; i++) {
      if (owners_[i].role == abi::kCountsBody && plan_.exit_charges_body(owners_[i].block)) edges_[i].cost = 0;
    }
    for (u32 local = 0; local < blocks_.size(); local++) {
      const BlockPlan& details = plan_.details[blocks_[local]];
      if (details.is_pinned || details.has_direct_callers ||
          plan_.blocks[blocks_[local]].has(abi::kCountsDoor | abi::kIsEntry)) {
        edges_.push_back({abi::kOutside, abi::start_node(local), std::numeric_limits<float>::infinity(), 0});
      }
    }
    const u32 nodes = abi::node_count(blocks_.size());
    const std::vector<i32> behind = potentials(nodes, edges_, maximum_spanning_forest(nodes, edges_));
    for (size_t i = 0; i < real_edges; i++) {
      const WeightedEdge& edge = edges_[i];
      const auto [block, role] = owners_[i];
      const i32 step = behind[edge.from] + edge.length - behind[edge.to];
      Steps& steps = plan_.steps[block];
      if (role == abi::kCountsTaken) steps.taken = step;
      if (role == abi::kCountsNext) steps.next = step;
      if (role != abi::kCountsBody) continue;
      steps.body = step;
      plan_.potentials[block] = {behind[edge.from], behind[edge.to]};
    }
  }

  const cfg::Program& program_;
  Plan& plan_;
  const Options& options_;
  x86::Flags changed_;
  std::vector<WeightedEdge> edges_;
  std::vector<Owner> owners_;
  std::vector<u32> blocks_;
};

}  // namespace

void place_counters(const cfg::Program& program, const abi::Unit& unit, const Options& options, Plan& plan) {
  CounterPlacer(program, options, plan).run(unit);
}

}  // namespace tally::plan
