#include "views/html/part_data.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/support/greatest_first.h"
#include "profile/analysis/functions.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "views/html/limits.h"
#include "views/report/notes.h"
#include "views/report/view.h"

namespace tally::html {
namespace {

// A list is a stack or a command line.
constexpr size_t kMaxListLength = 64;

Json cell_data(const table::Cell& cell) {
  if (const auto* count = std::get_if<u64>(&cell)) return *count;
  if (const auto* id = std::get_if<table::Id>(&cell)) return id->value;
  if (const auto* amount = std::get_if<table::Amount>(&cell); amount != nullptr && amount->per == 1)
    return amount->value;
  if (const auto* flag = std::get_if<bool>(&cell)) return *flag;
  if (const auto* text = std::get_if<std::string>(&cell)) return *text;
  if (const auto* list = std::get_if<std::vector<std::string>>(&cell)) {
    const size_t half = kMaxListLength / 2;
    if (list->size() <= kMaxListLength) return array_of(*list, brief_name);
    Json items = array_of(std::span(*list).first(half), brief_name);
    items.push_back("…");
    for (const std::string& item : std::span(*list).last(half)) items.push_back(brief_name(item));
    return items;
  }
  const std::optional<long double> number = table::number_in(cell);
  return number ? Json(static_cast<double>(*number)) : Json();
}

// The rows have the fields of `tally report --format json`.
Json table_data(const report::View& view) {
  Json rows = Json::array();
  for (size_t row = 0; row < view.table.rows; row++) {
    Json& fields = rows.emplace_back(Json::object());
    for (const table::Column& column : view.table.columns) {
      if (!column.key.empty()) fields[column.key] = cell_data(column.cell(row));
    }
  }
  return Json::object({{"rows", std::move(rows)}, {"leftOut", view.rows_left_out}});
}

}  // namespace

PartFigures::PartFigures(const FunctionList& functions, const Profile& part)
    : profile_(part), functions_(functions, part), exactness_(part), flame_(part, functions_, exactness_) {}

Json PartFigures::totals(const Metric& metric, size_t limit) const {
  std::vector<FunctionTotal> functions = function_totals(profile_, metric.name, exactness_);
  const size_t count = functions.size();
  std::erase_if(functions, [&](const FunctionTotal& row) { return !functions_.has(row.frame); });
  sort_greatest_first(functions, [](const FunctionTotal& row) { return std::max(row.self, row.inclusive); });
  functions.resize(std::min(functions.size(), limit));
  sort_greatest_first(functions, &FunctionTotal::self);

  const std::vector<bool> is_exact = exact_modules(profile_);
  Json modules = Json::array();
  for (ModuleId id = 0; id < profile_.modules.size(); id++) {
    const Module& module = profile_.modules[id];
    const ModuleId whole = functions_.whole_module(id);
    const u64 total = total_of(module, metric.name);
    if (total == 0 && is_exact[id] && module.blocks.empty()) continue;
    modules.push_back(Json::array({whole == kNoModule ? Json() : Json(whole), total, static_cast<bool>(is_exact[id])}));
  }
  const bool are_placed = are_functions_placed(profile_, metric.name);
  Json rows = array_of(functions, [&](const FunctionTotal& row) {
    const bool is_self_exact = are_placed && !exactness_.estimates().has(row.frame, Estimate::self, metric.name);
    return Json::array({functions_.index_of(row.frame), row.calls, row.self, row.inclusive,
                        row.is_inclusive_exact ? 1 : 0, is_self_exact ? 1 : 0});
  });
  return Json::object({{"total", total_of(profile_, metric.name)},
                       {"calls", total_of(profile_, kCalls)},
                       {"metricKind", report::describe_kind(metric)},
                       {"modules", std::move(modules)},
                       {"functionCount", count},
                       {"functions", std::move(rows)}});
}

Json PartFigures::arcs(const Metric& metric, size_t limit) const {
  const bool is_inclusive = has_stacks(profile_);
  std::vector<CallArc> arcs = is_inclusive ? call_arcs(profile_, metric.name, exactness_) : edge_arcs(profile_);
  const size_t count = arcs.size();
  std::erase_if(arcs, [&](const CallArc& arc) { return !functions_.has(arc.caller) || !functions_.has(arc.callee); });
  sort_greatest_first(arcs, [](const CallArc& arc) { return std::pair(arc.inclusive, arc.calls); });
  arcs.resize(std::min(arcs.size(), limit));
  Json rows = array_of(arcs, [&](const CallArc& arc) {
    return Json::array({functions_.index_of(arc.caller), functions_.index_of(arc.callee), arc.calls,
                        is_inclusive ? Json(arc.inclusive) : Json(), arc.is_exact ? 1 : 0});
  });
  return Json::object({{"rows", std::move(rows)}, {"leftOut", count - arcs.size()}});
}

Json part_overview(Profile& part) {
  Json overview = Json::object({{"hasStacks", has_stacks(part)},
                                {"isExact", is_exact(part)},
                                {"gaps", report::gap_notes(part)},
                                {"tables", Json::object()}});
  const report::Request request{.format = "json"};
  report::Context context(std::move(part), request, kMaxTableRows);
  const Profile& profile = context.profile;
  Json& tables = overview["tables"];
  if (has_stacks(profile)) tables["thread"] = table_data(report::by_thread(context));
  if (!profile.processes.empty()) tables["process"] = table_data(report::by_process(context));
  if (!profile.regions.empty()) tables["region"] = table_data(report::by_region(context));
  if (total_of(profile, report::kSystemCalls) > 0) tables["syscall"] = table_data(report::by_system_call(context));
  part = std::move(context.profile);
  return overview;
}

}  // namespace tally::html
