#include "report/view.h"

#include <algorithm>

#include "analysis/stacks.h"
#include "names/names.h"
#include "profile/query.h"
#include "support/error.h"
#include "support/phrases.h"
#include "support/saturate.h"
#include "support/text.h"

namespace tally::report {

using table::Cell;
using table::Column;

Subject::Subject(Profile loaded, const Request& asked, size_t row_limit)
    : profile(std::move(loaded)),
      request(asked),
      limit(row_limit),
      total(instruction_total(profile)),
      modules_(profile.modules.size(), request.modules.empty()) {
  for (const std::string& pattern : request.modules) {
    bool is_used = false;
    for (ModuleId id = 0; id < modules_.size(); id++) {
      if (path_matches(pattern, profile.modules[id].path)) modules_[id] = is_used = true;
    }
    if (!is_used) fail("no module matches '{}'; `tally report --by module` lists them", pattern);
  }
  for (const std::string& pattern : request.functions) {
    const auto has_match = [&](const Module& module) {
      return std::ranges::any_of(module.functions, [&](const Function& function) {
        return function_matches(pattern, function.symbol, function.address);
      });
    };
    if (std::ranges::none_of(profile.modules, has_match)) {
      fail("no function that ran matches '{}'; `tally report --top 0` lists them", pattern);
    }
  }
}

bool Subject::matches(const std::vector<std::string>& patterns, Frame function) const {
  if (patterns.empty()) return true;
  return function.module != kNoModule && std::ranges::any_of(patterns, [&](const std::string& pattern) {
           return function_matches(pattern, frame_symbol(profile, function), function.address);
         });
}

bool Subject::wants(Frame function) const { return wants(function.module) && matches(request.functions, function); }

void Subject::focus(const std::vector<std::string>& patterns) {
  if (patterns.empty()) return;
  require_stacks(profile, "--focus");
  if (!focus_stacks(profile, patterns)) {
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
  return {"", std::move(heading), name, table::Fit::keep_start};
}

}  // namespace tally::report
