#include "views/html/run_data.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <vector>

#include "base/support/phrases.h"
#include "base/support/text.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "views/html/limits.h"
#include "views/report/view.h"

namespace tally::html {
namespace {

std::string absolute(const std::string& path) {
  return path == "-" ? path : std::filesystem::absolute(path).lexically_normal().string();
}

// The page offers this for code that it lacks. It must run as it is, from any folder.
std::string annotate_command(const std::string& file, const Options& options) {
  std::vector<std::string> words{"tally", "annotate", absolute(file)};
  words.insert(words.end(), options.part_arguments.begin(), options.part_arguments.end());
  for (const std::string& folder : options.search.folders)
    words.insert(words.end(), {"--search-dir", absolute(folder)});
  for (const std::string& map : options.search.source_maps) words.insert(words.end(), {"--source-map", map});
  std::string command;
  for (const std::string& word : words) command += (command.empty() ? "" : " ") + shell_quote(word);
  return command;
}

// Module::is_program marks only the recorded command's own program, and not those that it started. A script's
// interpreter is not among the names of those either, so a file that is not named like a library counts too.
bool is_a_program(const Module& module, const std::set<std::string_view>& program_names) {
  const std::string_view name = base_name(module.path);
  const bool is_named_like_a_library = name.ends_with(".so") || name.find(".so.") != std::string_view::npos ||
                                       name.ends_with(".node") || name.starts_with('[');
  return module.is_program || program_names.contains(name) || !is_named_like_a_library;
}

Json module_data(const Profile& profile, const CodeCollector& code) {
  std::set<std::string_view> program_names;
  for (const Process& process : profile.processes) program_names.insert(process.name);
  Json rows = Json::array();
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    rows.push_back(Json::array({module.path, is_a_program(module, program_names), code.problem_of(id)}));
  }
  return rows;
}

// Where the threads' figures were met, such as a task's last fault. The page finds each by the text that the table of
// threads has for it.
Json figure_places(const FunctionList& functions, symbols::Binaries& binaries) {
  const Profile& profile = functions.profile();
  Json places = Json::array();
  for (const Thread& thread : profile.threads) {
    for (const Figure& figure : thread.figures) {
      if (figure.place.module == kNoModule || places.size() == kMaxTableRows) continue;
      const auto [module, address] = figure.place;
      const Function* function = function_at(profile.modules[module], address);
      const u32 index = function == nullptr ? FunctionList::kAbsent : functions.index_of({module, function->address});
      if (index == FunctionList::kAbsent) continue;
      const symbols::SourceLine at = binaries.debug_info(module).line_at(address);
      places.push_back(Json::object({{"thread", thread.id},
                                     {"text", report::place_name(profile.modules[module], address)},
                                     {"fn", index},
                                     {"address", fmt::format("{:x}", address)},
                                     {"line", at.line == 0 ? "" : fmt::format("{}:{}", base_name(at.file), at.line)}}));
    }
  }
  return places;
}

}  // namespace

Json run_data(Side& side, const Options& options) {
  const FunctionList& functions = side.functions();
  const CodeCollector& code = side.code();
  const Profile& profile = functions.profile();
  const auto metric_data = [](const Metric& metric) {
    return Json::object({{"name", metric.name},
                         {"unit", metric.unit},
                         {"isSampled", metric.kind == MetricKind::sampled},
                         {"isProminent", is_prominent(metric)},
                         {"isPerFunction", metric.is_per_function}});
  };
  return Json::object({
      {"file", side.file()},
      {"commands", array_of(profile.commands, [](const auto& words) { return Json(shortened(command_text(words))); })},
      {"labels", array_of(profile.labels, [](const Label& label) { return Json::array({label.key, label.value}); })},
      {"recordings", profile.runs},
      {"only", options.part},
      {"annotateCommand", annotate_command(side.file(), options)},
      {"hasSourceText", !options.no_source},
      {"hasTimeline", !profile.timeline.tracks.empty()},
      {"firstMetric", options.metric},
      {"metrics", array_of(metrics_of(side.recorded()), metric_data)},
      {"modules", module_data(profile, code)},
      {"functions", functions.data()},
      {"figurePlaces", figure_places(functions, side.binaries())},
      {"advice", code.advice()},
  });
}

}  // namespace tally::html
