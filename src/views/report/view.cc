#include "views/report/view.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/phrases.h"
#include "base/support/saturate.h"
#include "binary/symbols/module_choice.h"
#include "profile/analysis/stacks.h"
#include "profile/model/query.h"
#include "profile/names/names.h"

namespace tally::report {

using table::Cell;
using table::Column;

Subject::Subject(Profile loaded, const Request& asked, size_t row_limit)
    : profile(std::move(loaded)),
      request(asked),
      limit(row_limit),
      total(instruction_total(profile)),
      functions(profile.modules, request.functions),
      modules_(profile.modules.size(), request.modules.empty()) {
  for (const std::string& pattern : request.modules) {
    const std::vector<bool> is_chosen = symbols::choose_modules(profile, pattern);
    for (ModuleId id = 0; id < modules_.size(); id++) modules_[id] = modules_[id] || is_chosen[id];
  }
  functions.require_matches();
}

bool Subject::wants(Frame function) const {
  return wants(function.module) && (functions.empty() || functions.matches(profile, function));
}

void Subject::focus(const std::vector<std::string>& patterns) {
  if (patterns.empty()) return;
  require_stacks(profile, "--focus");
  const FunctionFilter filter(profile.modules, patterns);
  filter.require_matches();
  if (!focus_stacks(profile, filter)) {
    fail("no function on any stack matches '{}'; `tally report --top 0` lists them", patterns.front());
  }
  total = 0;
  for (const Thread& thread : profile.threads) add_to(total, instruction_total(thread));
}

void Subject::weigh_wanted_modules_only() {
  if (request.modules.empty()) return;
  for (Thread& thread : profile.threads) {
    for (StackNode& node : thread.stacks) node.self = wants(node.frame.module) ? node.self : 0;
  }
}

void keep_least(std::vector<std::pair<u64, size_t>>& keys, size_t limit) {
  if (limit < keys.size()) {
    std::nth_element(keys.begin(), keys.begin() + static_cast<long>(limit), keys.end());
    keys.resize(limit);
  }
  std::sort(keys.begin(), keys.end());
}

Column share_column(const Subject& subject, CountOf count) {
  const auto share = [&subject, count = std::move(count)](size_t row) { return share_text(count(row), subject.total); };
  return {.heading = "share", .cell = share, .is_figure = true};
}

void add_function_fields(std::vector<Column>& columns, const Subject& subject, const FrameOf& function,
                         const std::string& prefix) {
  const Profile& profile = subject.profile;
  const auto add = [&](const char* key, Cell (*cell)(const Profile&, Frame)) {
    columns.push_back(
        {prefix + key, "", [&profile, function, cell](size_t row) { return cell(profile, function(row)); }});
  };
  add("module",
      [](const Profile& p, Frame f) -> Cell { return f.module == kNoModule ? "" : p.modules[f.module].path; });
  add("address", [](const Profile&, Frame f) -> Cell { return table::Address{f.address}; });
  add("name", [](const Profile& p, Frame f) -> Cell { return frame_name(p, f); });
  add("symbol", [](const Profile& p, Frame f) {
    const std::string_view symbol = frame_symbol(p, f);
    return symbol.empty() ? Cell() : std::string(symbol);
  });
}

Column module_column(const Subject& subject, FrameOf function) {
  const auto name = [&subject, function = std::move(function)](size_t row) {
    const ModuleId module = function(row).module;
    return std::string(module == kNoModule ? "" : base_name(subject.profile.modules[module].path));
  };
  return {"", "module", name, table::Fit::keep_start};
}

Column name_column(const Subject& subject, FrameOf function, std::string heading) {
  const auto name = [&subject, function = std::move(function)](size_t row) {
    return frame_name(subject.profile, function(row));
  };
  return {"", std::move(heading), name, table::Fit::name};
}

}  // namespace tally::report
