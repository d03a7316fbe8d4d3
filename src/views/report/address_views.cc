// Views below the level of functions: instructions, branches and source lines.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "binary/symbols/binary.h"
#include "profile/analysis/select.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/report/view.h"

namespace tally::report {
namespace {

using table::Address;
using table::Fit;

// Answers --function for the addresses of one module, matching each function once if they come in order.
class AddressFilter {
 public:
  AddressFilter(const Context& context, ModuleId module) : context_(context), module_(module) {}

  bool operator()(u64 address) {
    if (context_.request.functions.empty()) return true;
    const Function* function = function_at(context_.profile.modules[module_], address);
    if (function != function_) is_wanted_ = function != nullptr && context_.wants(Frame{module_, function->address});
    function_ = function;
    return is_wanted_;
  }

 private:
  const Context& context_;
  ModuleId module_;
  const Function* function_ = nullptr;
  bool is_wanted_ = false;
};

// A metric that is known for whole functions only would seem to belong to their first instruction, so it is left out
// unless it was asked for.
std::vector<size_t> metrics_by_address(const Context& context) {
  std::vector<size_t> metrics;
  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    if (metric == context.chosen || !context.metrics[metric].is_per_function) metrics.push_back(metric);
  }
  return metrics;
}

void advise_if_per_function(const Context& context, View& view) {
  const Metric& metric = context.metrics[context.chosen];
  if (!metric.is_per_function) return;
  view.advice.push_back(
      fmt::format("note: {} is known for whole functions only, and is shown at the start of each", metric.name));
}

// A library that is missing costs only its own lines, with a warning. Without the program, the view would mislead.
void require_program(const Context& context, symbols::Binaries& binaries) {
  const std::vector<Module>& modules = context.profile.modules;
  ModuleId missing = kNoModule;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!modules[id].is_program || !context.wants(id) || !symbols::has_file(modules[id])) continue;
    if (binaries.find(id) != nullptr) return;
    missing = id;
  }
  if (missing != kNoModule) binaries.require(missing);
}

struct Line {
  std::string file;  // empty for code with no debug info
  u64 line = 0;
};

// Inlined code counts on its own line, not on that of the call.
Rows<Line> sum_by_line(const Context& context, symbols::Binaries& binaries, bool whole_files) {
  const std::vector<size_t> metrics = metrics_by_address(context);
  std::map<std::string_view, std::map<u32, std::vector<u64>>> files;
  for (ModuleId id = 0; id < context.profile.modules.size(); id++) {
    if (!context.wants(id)) continue;
    for (size_t i = 0; i < metrics.size(); i++) {
      symbols::SourceLine last;
      std::vector<u64>* sums = nullptr;
      for (const auto [address, value] :
           address_values(context.profile.modules[id], context.metrics[metrics[i]].name)) {
        const symbols::SourceLine at = binaries.debug_info(id).line_at(address);
        if (sums == nullptr || at.line != last.line || at.file != last.file)
          sums = &files[at.file][whole_files ? 0 : at.line];
        last = at;
        sums->resize(metrics.size());
        add_to((*sums)[i], value);
      }
    }
  }
  std::vector<Line> candidates;
  for (const auto& [file, lines] : files) {
    for (const auto& [line, sums] : lines) candidates.push_back({std::string(file), line});
  }
  Rows rows(context, std::move(candidates));
  for (const auto& [file, lines] : files) {
    for (const auto& [line, sums] : lines) {
      for (size_t i = 0; i < metrics.size(); i++) rows.values(metrics[i]).self.push_back(sums[i]);
    }
  }
  return rows;
}

View lines_view(Context& context, bool whole_files) {
  require_instruction_counts(context.profile, "--by " + context.request.view);
  symbols::Binaries binaries(context.profile, context.request.search);
  require_program(context, binaries);
  const Rows rows = sum_by_line(context, binaries, whole_files);
  rows.keep_hottest(Scope::self, [&](size_t i) { return rows.is_counted(i); });
  const auto place = [whole_files](const Line& at) -> std::string {
    if (at.file.empty()) return "[no debug info]";
    return whole_files ? at.file : fmt::format("{}:{}", at.file, at.line);
  };
  Columns columns = {{"file", "", rows[&Line::file]}, {whole_files ? "" : "line", "", rows[&Line::line]}};
  rows.add_main_columns(columns);
  columns.push_back({"", whole_files ? "file" : "line", rows[place], Fit::keep_end});
  View view = rows.view(std::move(columns));
  view.advice = binaries.advice();
  advise_if_per_function(context, view);
  return view;
}

Rows<Frame> list_instructions(const Context& context) {
  const std::vector<size_t> metrics = metrics_by_address(context);
  std::vector<Frame> places;
  std::vector<std::vector<u64>> values(metrics.size());
  for (ModuleId id = 0; id < context.profile.modules.size(); id++) {
    if (!context.wants(id)) continue;
    std::vector<std::vector<Series::Row>> lists;
    lists.reserve(metrics.size());
    for (const size_t metric : metrics)
      lists.push_back(address_values(context.profile.modules[id], context.metrics[metric].name));
    // The lists are sorted, so they are merged by taking the least address at their heads.
    std::vector<std::span<const Series::Row>> rests(lists.begin(), lists.end());
    const auto head = [](std::span<const Series::Row> rest) {
      return std::pair(rest.empty(), rest.empty() ? 0 : rest.front().place);
    };
    for (AddressFilter wants(context, id);;) {
      const auto [is_done, address] = head(std::ranges::min(rests, {}, head));
      if (is_done) break;
      const bool is_wanted = wants(address);
      if (is_wanted) places.push_back({id, address});
      for (size_t i = 0; i < rests.size(); i++) {
        const bool is_here = head(rests[i]) == std::pair(false, address);
        if (is_wanted) values[i].push_back(is_here ? rests[i].front().value : 0);
        if (is_here) rests[i] = rests[i].subspan(1);
      }
    }
  }
  Rows rows(context, std::move(places));
  for (size_t i = 0; i < metrics.size(); i++) rows.values(metrics[i]).self = std::move(values[i]);
  return rows;
}

}  // namespace

View by_instruction(Context& context) {
  require_instruction_counts(context.profile, "--by instruction");
  const std::vector<Module>& modules = context.profile.modules;
  const Rows rows = list_instructions(context);
  rows.keep_hottest(Scope::self, [&](size_t i) { return rows.is_counted(i); });
  Columns columns = {
      {"module", "", rows[([&modules](Frame place) { return modules[place.module].path; })]},
      {"address", "address", rows[([](Frame place) { return Address{place.address}; })]},
  };
  rows.add_main_columns(columns);
  const auto function = [&modules](Frame place) {
    return function_name(*function_at(modules[place.module], place.address));
  };
  columns.push_back(module_column(context, rows[std::identity()]));
  columns.push_back({"", "function", rows[function], Fit::name});
  View view = rows.view(std::move(columns));
  table::Column& count = *std::ranges::find(view.table.columns, kInstructions, &table::Column::key);
  count.key = count.heading = "count";
  advise_if_per_function(context, view);
  return view;
}

View by_branch(Context& context) {
  struct Row : Edge {
    ModuleId module = kNoModule;
  };
  require_instruction_counts(context.profile, "--by branch");
  if (context.request.metric != kInstructions)
    fail("--by branch shows how often each was taken, and takes no --metric");
  const std::vector<Module>& modules = context.profile.modules;
  std::vector<Row> list;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!context.wants(id)) continue;
    AddressFilter is_wanted(context, id);
    for (const Edge& edge : modules[id].edges) {
      if (edge.kind != EdgeKind::fall_through && is_wanted(edge.from)) list.push_back({edge, id});
    }
  }
  // A taken branch is an instruction that ran.
  const Rows rows(context, std::move(list));
  for (const Row& row : rows.candidates()) rows.values(context.chosen).self.push_back(row.count);
  rows.keep_hottest(Scope::self, [](size_t) { return true; });
  const auto kind = [](const Row& row) -> std::string { return row.kind == EdgeKind::call ? "call" : "jump"; };
  const auto target = [&modules](const Row& row) {
    const Module& module = modules[row.to_module];
    return place_name(module, row.to) +
           (row.to_module == row.module ? "" : fmt::format(" in {}", base_name(module.path)));
  };
  View view = rows.view({
      {"module", "", rows[([&modules](const Row& row) { return modules[row.module].path; })]},
      {"from", "", rows[([](const Row& row) { return Address{row.from}; })]},
      {"to_module", "", rows[([&modules](const Row& row) { return modules[row.to_module].path; })]},
      {"to", "", rows[([](const Row& row) { return Address{row.to}; })]},
      {"kind", "", rows[kind]},
      {"indirect", "", rows[&Row::indirect]},
      rows.column(context.chosen, Scope::self, "taken"),
      {"", "kind", rows[([kind](const Row& row) { return (row.indirect ? "indirect " : "") + kind(row); })]},
      module_column(context, rows[([](const Row& row) { return Frame{row.module}; })]),
      {"", "from", rows[([&modules](const Row& row) { return place_name(modules[row.module], row.from); })], Fit::name},
      {"", "to", rows[target], Fit::name},
  });
  std::ranges::find(view.table.columns, kInstructions, &table::Column::key)->key = "count";
  return view;
}

View by_line(Context& context) { return lines_view(context, false); }
View by_file(Context& context) { return lines_view(context, true); }

}  // namespace tally::report
