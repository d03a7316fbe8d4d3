#pragma once

#include <vector>

#include "profile/model/profile.h"

namespace tally {

struct FunctionTotal {
  Frame frame;
  u64 calls = 0;
  u64 instructions = 0;  // in the function itself
  // With all that it called, counting recursion once; 0 without stacks. `f.cold` has no frames, since its
  // instructions are part of those of `f`; it gets just its own.
  u64 inclusive = 0;
};

// Every function with a count above zero, by frame.
std::vector<FunctionTotal> function_totals(const Profile& profile);

// The same from the stacks alone, as after focus_stacks(). Here `f` holds `f.cold`, and folded frames have a row.
std::vector<FunctionTotal> stack_function_totals(const Profile& profile);

}  // namespace tally
