// Views whose rows are functions, modules, or pairs of caller and callee.
#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "base/support/parallel_rows.h"
#include "base/support/saturate.h"
#include "binary/symbols/binary.h"
#include "profile/analysis/functions.h"
#include "profile/analysis/stack_exactness.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/frame_index.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/report/view.h"

namespace tally::report {
namespace {

using table::Cell;
using table::Fit;

// Runs `compute` for each metric for which `is_needed` holds. Each is a walk of all stacks, so they run side by side.
template <typename Compute>
auto for_each_metric(const Context& context, const std::function<bool(size_t)>& is_needed, const Compute& compute) {
  std::vector<size_t> needed;
  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    if (is_needed(metric)) needed.push_back(metric);
  }
  std::vector<decltype(compute(""))> results(context.metrics.size());
  parallel_for_rows(has_stacks(context.profile) ? row_count(context.profile) : 0, needed.size(),
                    [&](size_t i) { results[needed[i]] = compute(context.metrics[needed[i]].name); });
  return results;
}

// Says how to get names, if a function with none is among the hot ones.
std::string naming_hint(const Context& context, const Rows<Frame>& rows) {
  constexpr u64 kHotPart = 20;
  for (size_t row = 0; row < rows.size(); row++) {
    const size_t candidate = rows.candidate_at(row);
    if (rows.values(context.chosen).self[candidate] <= context.totals[context.chosen] / kHotPart) break;
    const Frame frame = rows.candidates()[candidate];
    const Module& module = context.profile.modules[frame.module];
    if (!frame_symbol(context.profile, frame).empty() || !symbols::has_file(module)) continue;
    return fmt::format(
        "{} lacks symbols; for names, install its -dbg or -dbgsym package, or use --search-dir or DEBUGINFOD_URLS",
        base_name(module.path));
  }
  return "";
}

// The calls of each function that no arc explains: those of a signal, of a thread's start, or from uncounted code.
void add_arcs_from_nowhere(const Profile& profile, std::string_view metric, bool is_exact, std::vector<CallArc>& arcs) {
  std::map<Frame, CallArc> rest;
  for (const Thread& thread : profile.threads) {
    // In preorder, each node lies under the last root before it.
    const std::vector<u64> values = node_values(thread, metric);
    CallArc* root = nullptr;
    for (size_t i = 0; i < values.size(); i++) {
      const StackNode& node = thread.stacks[i];
      if (node.parent == kNoNode) add_to((root = &rest[node.frame])->calls, node.calls);
      add_to(root->inclusive, values[i]);
    }
  }
  if (!has_stacks(profile)) {
    for (const FunctionTotal& total : function_totals(profile)) rest[total.frame].calls = total.calls;
    for (const CallArc& arc : arcs) take_from(rest[arc.callee].calls, arc.calls);
  }
  for (const auto& [callee, arc] : rest) {
    if (callee.module != kNoModule) arcs.push_back({kNoCaller, callee, arc.calls, arc.inclusive, is_exact});
  }
}

// `end` is the end of an arc that the user names. With no --function, --focus names it.
View arcs_view(Context& context, Frame CallArc::* end, Frame CallArc::* other_end, const char* other_heading) {
  const Request& request = context.request;
  const Profile& profile = context.profile;
  const bool is_focused = !request.functions.empty() && !request.focus.empty();
  if (is_focused) context.focus(request.focus);
  const FunctionFilter filter(profile.modules, request.functions.empty() ? request.focus : request.functions);
  filter.require_matches();
  const bool stacks = has_stacks(profile);
  const size_t calls = context.index_of(kCalls);
  if (!stacks && request.metric != kInstructions && context.chosen != calls)
    require_stacks(profile, "--metric in this view");
  if (!stacks) context.chosen = calls;

  // Every metric has the same arcs in the same order.
  const auto is_needed = [&](size_t metric) {
    return metric == context.chosen || (stacks && (context.needs_every_field() || context.is_in_text(metric)));
  };
  const StackExactness exactness(profile);
  const auto arcs = for_each_metric(context, is_needed, [&](std::string_view metric) {
    std::vector<CallArc> list = stacks ? call_arcs(profile, metric, exactness) : edge_arcs(profile);
    if (end == &CallArc::callee && !is_focused)
      add_arcs_from_nowhere(profile, metric, exactness.of_total({}, kNoCaller, metric), list);
    return list;
  });
  const Rows rows(context, arcs[context.chosen]);
  for (const CallArc& arc : rows.candidates()) rows.values(calls).self.push_back(arc.calls);
  for (size_t metric = 0; metric < arcs.size() && stacks; metric++) {
    for (const CallArc& arc : arcs[metric]) {
      rows.values(metric).inclusive.push_back(arc.inclusive);
      rows.values(metric).is_inclusive_exact.push_back(arc.is_exact);
    }
  }

  FrameIndex functions;
  std::vector<bool> is_wanted;
  rows.keep_hottest(stacks ? Scope::inclusive : Scope::self, [&](size_t i) {
    const Frame function = rows.candidates()[i].*end;
    const u32 id = functions.intern(function);
    if (id == is_wanted.size())
      is_wanted.push_back(context.wants(function.module) && (filter.empty() || filter.matches(profile, function)));
    return is_wanted[id] && rows.is_counted(i);
  });

  Columns columns;
  add_function_fields(columns, context, rows[&CallArc::caller], "caller_");
  add_function_fields(columns, context, rows[&CallArc::callee], "callee_");
  if (stacks) {
    columns.push_back(rows.column(context.chosen, Scope::inclusive, "inclusive"));
    columns.push_back(rows.share_column(context.chosen, Scope::inclusive));
    rows.add_prominent_columns(columns, Scope::inclusive);
  }
  columns.push_back(rows.column(calls, Scope::self, std::string(kCalls)));
  if (stacks) columns.push_back({"exact", "", rows.is_exact(Scope::inclusive)});
  columns.push_back(name_column(context, rows[end], "function"));
  columns.push_back(module_column(context, rows[other_end]));
  columns.push_back(name_column(context, rows[other_end], other_heading));
  return rows.view(std::move(columns));
}

}  // namespace

View by_function(Context& context) {
  context.focus(context.request.focus);
  const Profile& profile = context.profile;
  const auto needs_stacks = [&](size_t metric) {
    return has_stacks(profile) && (metric == context.chosen || context.needs_every_field());
  };
  const StackExactness exactness(profile);
  const auto totals = for_each_metric(
      context, needs_stacks, [&](std::string_view metric) { return function_totals(profile, metric, exactness); });

  // A frame can be in a module that lists no functions, such as the vDSO.
  FrameIndex frames(profile);
  for (const std::vector<FunctionTotal>& list : totals) {
    for (const FunctionTotal& total : list) frames.intern(total.frame);
  }
  std::vector<Frame> candidates(frames.size());
  for (u32 id = 0; id < candidates.size(); id++) candidates[id] = frames[id];
  const Rows rows(context, std::move(candidates));
  for (size_t metric = 0; metric < totals.size(); metric++) {
    Values& values = rows.values(metric);
    for (const Module& module : profile.modules) {
      std::ranges::copy(function_values(module, context.metrics[metric].name), std::back_inserter(values.self));
    }
    values.self.resize(frames.size());
    const bool are_placed = are_functions_placed(profile, context.metrics[metric].name);
    for (const Frame frame : rows.candidates()) {
      values.is_self_exact.push_back(are_placed &&
                                     !exactness.estimates().has(frame, Estimate::self, context.metrics[metric].name));
    }
    if (!needs_stacks(metric)) continue;
    values.inclusive.resize(frames.size());
    for (const Frame frame : rows.candidates())
      values.is_inclusive_exact.push_back(exactness.of_total({}, frame, context.metrics[metric].name));
    for (const FunctionTotal& total : totals[metric]) values.inclusive[frames.find(total.frame)] = total.inclusive;
  }
  rows.keep_hottest(Scope::self, [&](size_t i) { return rows.is_counted(i) && context.wants(rows.candidates()[i]); });

  const FrameOf function = rows[std::identity()];
  Columns columns;
  add_function_fields(columns, context, function);
  rows.add_main_columns(columns);
  rows.add_calls_column(columns);
  const auto is_exact = [exact = exact_modules(profile), function, is_placed = rows.is_exact(Scope::self)](size_t row) {
    return exact[function(row).module] && is_placed(row);
  };
  columns.push_back({"exact", "", is_exact});
  if (has_stacks(profile)) columns.push_back({"inclusive_exact", "", rows.is_exact(Scope::inclusive)});
  columns.push_back(module_column(context, function));
  columns.push_back(name_column(context, function, "function"));
  View view = rows.view(std::move(columns));
  if (std::string hint = naming_hint(context, rows); !hint.empty()) view.hints.push_back(std::move(hint));
  return view;
}

View by_module(Context& context) {
  context.focus(context.request.focus);
  const Profile& profile = context.profile;
  std::vector<const Module*> modules;
  modules.reserve(profile.modules.size());
  for (const Module& module : profile.modules) modules.push_back(&module);
  const Rows rows(context, std::move(modules));
  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    const std::string& name = context.metrics[metric].name;
    for (const Module& module : profile.modules) rows.values(metric).self.push_back(total_of(module, name));
    if (!are_functions_placed(profile, name)) rows.values(metric).is_self_exact.resize(profile.modules.size());
  }
  std::vector<bool> has_gap(profile.modules.size());
  for (const Gap& gap : profile.gaps) {
    if (gap.module != kNoModule) has_gap[gap.module] = true;
  }
  rows.keep_hottest(Scope::self, [&](size_t id) { return context.wants(id) && (rows.is_counted(id) || has_gap[id]); });

  Columns columns = {
      {"module", "", rows[&Module::path]},
      {"build_id", "",
       rows[([](const Module* module) { return module->build_id.empty() ? Cell() : module->build_id; })]},
  };
  rows.add_main_columns(columns);
  const auto is_exact = [exact = exact_modules(profile), rows, is_placed = rows.is_exact(Scope::self)](size_t row) {
    return exact[rows.candidate_at(row)] && is_placed(row);
  };
  columns.push_back({"exact", "exact", is_exact});
  columns.push_back({"", "module", rows[&Module::path], Fit::keep_end});
  return rows.view(std::move(columns));
}

View by_callers(Context& context) { return arcs_view(context, &CallArc::callee, &CallArc::caller, "called by"); }
View by_callees(Context& context) { return arcs_view(context, &CallArc::caller, &CallArc::callee, "calls to"); }

}  // namespace tally::report
