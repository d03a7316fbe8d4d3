// The steps of make_plan(), in order.
#pragma once

#include "native/plan/plan.h"

namespace tally::plan {

// Fills the blocks' exits and links, and groups the functions into units in the order in which they are solved.
void form_units(const cfg::Program& program, const Options& options, Plan& plan);
// The next three work on one function, and the last on one unit.
void estimate_weights(const cfg::Program& program, const cfg::Function& function, const Options& options, Plan& plan);
void order_blocks(const cfg::Program& program, const cfg::Function& function, Plan& plan);
void choose_buckets(const cfg::Function& function, Plan& plan);
void place_counters(const cfg::Program& program, const abi::Unit& unit, const Options& options, Plan& plan);

template <typename Visit>
void for_each_block(const cfg::Program& program, const Plan& plan, const abi::Unit& unit, const Visit& visit) {
  for (u32 member = unit.first_member; member < unit.first_member + unit.members; member++) {
    const cfg::Function& function = program.functions[plan.members[member]];
    for (u32 block = function.first_block; block < function.end_block; block++) visit(block);
  }
}

}  // namespace tally::plan
