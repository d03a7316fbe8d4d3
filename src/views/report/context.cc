#include "views/report/context.h"

#include <algorithm>
#include <utility>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "binary/symbols/module_choice.h"
#include "profile/analysis/select.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/names/names.h"

namespace tally::report {
namespace {

// Entering `f.cold` is no call of `f`. Nor is entering `f.part.0`, unless the rest of `f` was inlined everywhere.
u64 calls_of(const Profile& profile, const std::string& glob) {
  const FunctionFilter filter(profile.modules, {glob});
  filter.require_matches();
  u64 calls = 0;
  u64 calls_of_parts = 0;
  for (const Module& module : profile.modules) {
    for (const Function& function : module.functions) {
      if (whole_function_symbol(function.symbol) != function.symbol || function.symbol.ends_with("@plt")) continue;
      if (function.calls == 0 || !filter.matches(function.symbol, function.address)) continue;
      add_to(is_outlined_part(function.symbol) ? calls_of_parts : calls, function.calls);
    }
  }
  if ((calls | calls_of_parts) == 0) fail("--per cannot divide by the calls of '{}': it was not called here", glob);
  return calls > 0 ? calls : calls_of_parts;
}

void keep_system_calls(Profile& profile, const std::vector<std::string>& globs) {
  std::vector<bool> has_match(globs.size());
  for_each_series_list(profile, [&](std::vector<Series>& list) {
    std::erase_if(list, [&](const Series& series) {
      bool is_wanted = false;
      for (size_t i = 0; i < globs.size() && !series.system_call.empty(); i++) {
        if (glob_matches(globs[i], series.system_call)) has_match[i] = is_wanted = true;
      }
      return !is_wanted;
    });
  });
  for (size_t i = 0; i < globs.size(); i++) {
    if (!has_match[i]) fail("no system call matches '{}'; `tally report --by syscall` lists them", globs[i]);
  }
}

}  // namespace

Context::Context(Profile loaded, const Request& asked, size_t row_limit)
    : profile(std::move(loaded)), request(asked), limit(row_limit), functions(profile.modules, request.functions) {
  if (!request.system_calls.empty()) keep_system_calls(profile, request.system_calls);
  measure();
  whole_totals = totals;
  if (!request.per.empty()) per = calls_of(profile, request.per);
}

void Context::measure() {
  metrics = metrics_of(profile);
  chosen = index_of(require_metric(profile, request.metric).name);
  totals.clear();
  for (const Metric& metric : metrics) totals.push_back(total_of(profile, metric.name));
  modules_.assign(profile.modules.size(), request.modules.empty());
  for (const std::string& pattern : request.modules) {
    const std::vector<bool> is_chosen = symbols::choose_modules(profile, pattern);
    for (ModuleId id = 0; id < modules_.size(); id++) modules_[id] = modules_[id] || is_chosen[id];
  }
}

bool Context::wants(Frame function) const {
  return wants(function.module) && (functions.empty() || functions.matches(profile, function));
}

void Context::focus(const std::vector<std::string>& patterns) {
  if (patterns.empty()) return;
  require_stacks(profile, "--focus");
  const FunctionFilter filter(profile.modules, patterns);
  filter.require_matches();
  if (!focus_on(profile, filter, request.metric).has_match) {
    fail("no function on any stack matches '{}'; `tally report --top 0` lists them", patterns.front());
  }
  measure();
}

size_t Context::index_of(std::string_view metric) const {
  return std::ranges::find(metrics, metric, &Metric::name) - metrics.begin();
}

table::Amount Context::amount(size_t metric, u64 value, bool is_exact) const {
  return {value, per, is_time(metrics[metric]), !is_exact || metrics[metric].kind == MetricKind::sampled};
}

}  // namespace tally::report
