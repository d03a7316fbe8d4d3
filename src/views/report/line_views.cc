// Views of source lines and files.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "base/support/saturate.h"
#include "binary/symbols/binary.h"
#include "profile/analysis/select.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "views/report/view.h"
#include "views/source/line_costs.h"

namespace tally::report {
namespace {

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

// By line id. Inlined code counts on its own line, not on that of the call.
std::vector<u64> own_values(const Context& context, source::Positions& positions, size_t metric, bool whole_files) {
  std::vector<u64> values;
  for (ModuleId id = 0; id < context.profile.modules.size(); id++) {
    if (!context.wants(id)) continue;
    for (const auto [address, value] : address_values(context.profile.modules[id], context.metrics[metric].name)) {
      symbols::SourceLine at = positions.binaries().debug_info(id).line_at(address);
      if (whole_files) at.line = 0;
      const u32 line = positions.line_id(at);
      values.resize(positions.line_count());
      add_to(values[line], value);
    }
  }
  return values;
}

Rows<Line> sum_by_line(const Context& context, symbols::Binaries& binaries, bool whole_files) {
  source::Positions positions(context.profile, binaries);
  const std::vector<size_t> metrics = metrics_by_address(context);
  std::map<size_t, std::vector<u64>> own;
  for (const size_t metric : metrics) own[metric] = own_values(context, positions, metric, whole_files);
  std::map<size_t, std::vector<source::InclusiveSum>> inclusive;
  if (has_stacks(context.profile) && !whole_files) {
    source::InclusiveSums sums = source::line_sums(positions, [&](ModuleId id) { return context.wants(id); });
    for (const size_t metric : metrics) {
      if (metric == context.chosen || context.needs_every_field()) inclusive[metric] = sums.of(context.metrics[metric]);
    }
  }

  std::vector<u32> order(positions.line_count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](u32 id) { return std::tie(positions.line(id).file, positions.line(id).number); });
  std::vector<Line> candidates;
  candidates.reserve(order.size());
  for (const u32 id : order) candidates.push_back({std::string(positions.line(id).file), positions.line(id).number});
  Rows rows(context, std::move(candidates));
  for (auto& [metric, values] : own) {
    values.resize(order.size());
    for (const u32 id : order) rows.values(metric).self.push_back(values[id]);
  }
  for (auto& [metric, sums] : inclusive) {
    sums.resize(order.size());
    for (const u32 id : order) {
      rows.values(metric).inclusive.push_back(std::max(sums[id].value, own[metric][id]));
      rows.values(metric).is_inclusive_exact.push_back(sums[id].is_exact);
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
  if (!rows.values(context.chosen).inclusive.empty())
    columns.push_back({"inclusive_exact", "", rows.is_exact(Scope::inclusive)});
  columns.push_back({"", whole_files ? "file" : "line", rows[place], table::Fit::keep_end});
  View view = rows.view(std::move(columns));
  view.advice = binaries.advice();
  advise_if_per_function(context, view);
  return view;
}

}  // namespace

View by_line(Context& context) { return lines_view(context, false); }
View by_file(Context& context) { return lines_view(context, true); }

}  // namespace tally::report
