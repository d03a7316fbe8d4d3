// Turns the counters of translation units into a module of a profile. profile/analysis/ir_blocks.h has the layout.
#pragma once

#include <vector>

#include "compiler/ir/unit.h"
#include "profile/model/profile.h"

namespace tally::ir {

struct CountedUnit {
  const Unit* unit = nullptr;
  std::vector<u64> counters;  // of its functions

  // Set by lay_out(), in the unit's order.
  std::vector<u64> function_addresses;
  std::vector<u64> call_addresses;
};

// The module with index `id`. The copies that several units have of an inline function become one function.
Module lay_out(const std::vector<CountedUnit*>& units, ModuleId id);

}  // namespace tally::ir
