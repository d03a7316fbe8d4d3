#include "profile/analysis/functions.h"

#include <algorithm>

#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"

namespace tally {

std::vector<FunctionTotal> function_totals(const Profile& profile, std::string_view metric) {
  return function_totals(profile, metric, StackExactness(profile));
}

std::vector<FunctionTotal> function_totals(const Profile& profile, std::string_view metric,
                                           const StackExactness& exactness) {
  std::vector<FunctionTotal> totals;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    const std::vector<u64> values = function_values(module, metric);
    for (size_t i = 0; i < values.size(); i++) {
      const Function& function = module.functions[i];
      totals.push_back({{id, function.address}, function.calls, values[i], has_stacks(profile) ? values[i] : 0});
    }
  }
  for (const CallTotal& total : stack_totals(profile, metric)) {
    if (total.callee.module != kNoModule) totals.push_back({.frame = total.callee, .inclusive = total.inclusive});
  }
  std::erase_if(totals, [](const FunctionTotal& total) { return (total.calls | total.self | total.inclusive) == 0; });
  const auto less = [](const FunctionTotal& a, const FunctionTotal& b) { return a.frame < b.frame; };
  sort_and_fold(totals, less, [](FunctionTotal& kept, const FunctionTotal& other) {
    kept.calls += other.calls;
    kept.self += other.self;
    kept.inclusive = std::max(kept.inclusive, other.inclusive);
  });
  for (FunctionTotal& total : totals) total.is_inclusive_exact = exactness.of_total({}, total.frame, metric);
  return totals;
}

}  // namespace tally
