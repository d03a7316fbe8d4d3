#include "native/plan/plan.h"

#include "base/support/parallel.h"
#include "native/plan/passes.h"

namespace tally::plan {
namespace {

// Hot counters come first and together, so that they share cache lines and pages.
void number_counters(const cfg::Program& program, Plan& plan) {
  for (const bool is_hot : {true, false}) {
    for (abi::Unit& unit : plan.units) {
      unit.first_counter[is_hot ? 1 : 0] = plan.counters;
      for_each_block(program, plan, unit, [&](u32 index) {
        const abi::Block& block = plan.blocks[index];
        if (block.has(abi::kIsHot) != is_hot) return;
        plan.details[index].first_counter = plan.counters;
        plan.counters += abi::counters_before(block, abi::kHasEntryEdge);
        if (block.exit == abi::Exit::table) plan.counters += program.tables[block.taken].targets.size();
      });
      unit.counters[is_hot ? 1 : 0] = plan.counters - unit.first_counter[is_hot ? 1 : 0];
    }
  }
}

// An indirect jump has no code of its own for each target, so all must be charged by the time it gets there.
void pin_potentials(const cfg::Program& program, Plan& plan) {
  plan.potentials.resize(plan.blocks.size());
  plan.steps.resize(plan.blocks.size());
  for (u32 index = 0; index < program.blocks.size(); index++) {
    const cfg::Block& block = program.blocks[index];
    if (program.marks.has(block.address, cfg::kAddressTaken | cfg::kInTable)) plan.details[index].is_pinned = true;
    if (block.table == cfg::kNone) continue;
    for (const u32 target : program.tables[block.table].targets) plan.details[target].is_pinned = true;
  }
}

}  // namespace

Plan make_plan(const cfg::Program& program, std::span<const u32> doors, const Options& options) {
  Plan plan;
  plan.blocks.resize(program.blocks.size());
  plan.details.resize(program.blocks.size());
  plan.order.resize(program.blocks.size());
  for (const u32 door : doors) plan.blocks[door].flags |= abi::kCountsDoor;
  form_units(program, options, plan);
  if (options.has_steps) pin_potentials(program, plan);
  parallel_for(program.functions.size(), [&](size_t i) {
    estimate_weights(program, program.functions[i], options, plan);
    order_blocks(program, program.functions[i], plan);
    if (options.has_stacks) choose_buckets(program.functions[i], plan);
  });
  parallel_for(plan.units.size(), [&](size_t i) { place_counters(program, plan.units[i], options, plan); });
  number_counters(program, plan);
  return plan;
}

}  // namespace tally::plan
