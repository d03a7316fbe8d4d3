#include "profile/analysis/functions.h"

#include <algorithm>

#include "base/support/saturate.h"
#include "profile/analysis/counts.h"
#include "profile/analysis/stacks.h"
#include "profile/model/frame_index.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"

namespace tally {
namespace {

void tidy(std::vector<FunctionTotal>& totals) {
  std::erase_if(totals,
                [](const FunctionTotal& total) { return (total.calls | total.instructions | total.inclusive) == 0; });
  const auto less = [](const FunctionTotal& a, const FunctionTotal& b) { return a.frame < b.frame; };
  sort_and_fold(totals, less, [](FunctionTotal& kept, const FunctionTotal& other) {
    add_to(kept.calls, other.calls);
    add_to(kept.instructions, other.instructions);
    kept.inclusive = std::max(kept.inclusive, other.inclusive);
  });
}

}  // namespace

std::vector<FunctionTotal> function_totals(const Profile& profile) {
  std::vector<FunctionTotal> totals;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    const std::vector<u64> instructions = function_instructions(module);
    for (size_t i = 0; i < instructions.size(); i++) {
      const Function& function = module.functions[i];
      totals.push_back(
          {{id, function.address}, function.calls, instructions[i], has_stacks(profile) ? instructions[i] : 0});
    }
  }
  for (const FunctionTotal& total : stack_function_totals(profile)) {
    if (total.frame.module != kNoModule) totals.push_back({.frame = total.frame, .inclusive = total.inclusive});
  }
  tidy(totals);
  return totals;
}

std::vector<FunctionTotal> stack_function_totals(const Profile& profile) {
  struct Open {
    u32 function;
    u64 weight;
  };
  FrameIndex frames;
  std::vector<FunctionTotal> totals;
  std::vector<u32> times_open;
  std::vector<Open> path;
  for (const Thread& thread : profile.threads) {
    const auto enter = [&](u32 index) {
      const StackNode& node = thread.stacks[index];
      const u32 function = frames.intern(node.frame);
      if (function == totals.size()) {
        totals.push_back({node.frame});
        times_open.push_back(0);
      }
      add_to(totals[function].calls, node.calls);
      add_to(totals[function].instructions, node.self);
      times_open[function]++;
      path.push_back({function, node.self});
    };
    walk_tree(thread.stacks, enter, [&](u32) {
      const auto [function, weight] = path.back();
      path.pop_back();
      if (--times_open[function] == 0) add_to(totals[function].inclusive, weight);
      if (!path.empty()) add_to(path.back().weight, weight);
    });
  }
  tidy(totals);
  return totals;
}

}  // namespace tally
