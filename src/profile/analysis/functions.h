#pragma once

#include <string_view>
#include <vector>

#include "profile/analysis/stack_exactness.h"
#include "profile/model/metrics.h"
#include "profile/model/profile.h"

namespace tally {

// What one function did, in one metric.
struct FunctionTotal {
  Frame frame;
  u64 calls = 0;
  u64 self = 0;  // in the function itself
  // With all that it called, counting recursion once; 0 without stacks. `f.cold` is part of the frames of `f`, and has
  // just its own value here.
  u64 inclusive = 0;
  bool is_inclusive_exact = true;  // see StackExactness; exact_modules() speaks for `calls` and `self`
};

// Every function with calls or a value, by frame.
std::vector<FunctionTotal> function_totals(const Profile& profile, std::string_view metric = kInstructions);

// The same for a caller that asks for several metrics, and so finds the exactness once.
std::vector<FunctionTotal> function_totals(const Profile& profile, std::string_view metric,
                                           const StackExactness& exactness);

}  // namespace tally
