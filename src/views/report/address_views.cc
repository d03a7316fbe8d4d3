// Views of single instructions and branches.
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "base/support/error.h"
#include "binary/symbols/binary.h"
#include "profile/analysis/select.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/report/view.h"
#include "views/source/inline_paths.h"

namespace tally::report {
namespace {

using table::Address;
using table::Fit;

// Answers --function for single instructions, and names the function that each belongs to.
class Owners {
 public:
  explicit Owners(const Context& context)
      : binaries_(context.profile, context.request.search), positions_(context.profile, binaries_) {
    const Request& request = context.request;
    if (request.inlines || !request.functions.empty()) {
      paths_.emplace(positions_, source::InlineChoice{request.inlines, {request.functions}});
      named_.modules = paths_->function_lists();
    }
    filter_.emplace(named_.modules, request.functions);
    filter_->require_matches();
    matches_.emplace(named_, *filter_);
  }

  bool wants(Frame instruction) {
    if (filter_->empty()) return true;
    for (u32 path = paths_->at(instruction); path != kNoNode; path = (*paths_)[path].parent) {
      if ((*matches_)((*paths_)[path].frame)) return true;
    }
    const Function* function = function_at(named_.modules[instruction.module], instruction.address);
    return function != nullptr && (*matches_)({instruction.module, function->address});
  }

  // The innermost inlined function that was asked for; else empty.
  std::string inlined_at(Frame instruction) {
    const u32 path = paths_ ? paths_->at(instruction) : kNoNode;
    return path == kNoNode ? "" : frame_name(named_, (*paths_)[path].frame);
  }

 private:
  symbols::Binaries binaries_;
  source::Positions positions_;
  std::optional<source::InlinePaths> paths_;
  Profile named_;  // has only the functions
  std::optional<FunctionFilter> filter_;
  std::optional<FrameMatcher> matches_;
};

void add_inlined_column(Columns& columns, const Context& context, const std::shared_ptr<Owners>& owners,
                        FrameOf place) {
  if (!context.request.inlines) return;
  const auto name = [owners, place = std::move(place)](size_t row) {
    std::string inlined = owners->inlined_at(place(row));
    return inlined.empty() ? table::Cell() : std::move(inlined);
  };
  columns.push_back({"inlined_function", "inlined", name, Fit::name});
}

Rows<Frame> list_instructions(const Context& context, Owners& owners) {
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
    for (;;) {
      const auto [is_done, address] = head(std::ranges::min(rests, {}, head));
      if (is_done) break;
      const bool is_wanted = owners.wants({id, address});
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
  const auto owners = std::make_shared<Owners>(context);
  const Rows rows = list_instructions(context, *owners);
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
  add_inlined_column(columns, context, owners, rows[std::identity()]);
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
  const auto owners = std::make_shared<Owners>(context);
  std::vector<Row> list;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!context.wants(id)) continue;
    for (const Edge& edge : modules[id].edges) {
      if (edge.kind != EdgeKind::fall_through && owners->wants({id, edge.from})) list.push_back({edge, id});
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
  add_inlined_column(view.table.columns, context, owners,
                     rows[([](const Row& row) { return Frame{row.module, row.from}; })]);
  std::ranges::find(view.table.columns, kInstructions, &table::Column::key)->key = "count";
  return view;
}

}  // namespace tally::report
