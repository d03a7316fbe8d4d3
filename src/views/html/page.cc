#include "views/html/page.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "profile/names/function_filter.h"
#include "views/html/limits.h"
#include "views/html/run_data.h"

// The linker names these after the file that it embeds.
extern "C" const char page_start[] asm("_binary_page_html_start");
extern "C" const char page_end[] asm("_binary_page_html_end");

namespace tally::html {
namespace {

constexpr std::string_view kDataMark = "<!-- data -->";

using Links = std::unordered_map<std::string, u32>;

// Of the clones and parts that share a name, the hottest.
Links links_by_name(const Profile& profile, const FunctionList& functions) {
  Links links;
  for (u32 index = 0; index < functions.rows().size(); index++) {
    links.try_emplace(pairing_name(profile, functions.rows()[index].frame), index);
  }
  return links;
}

Json change_data(diff::Comparison comparison, const std::vector<Links>& links) {
  const size_t count = comparison.functions.size();
  comparison.functions.resize(std::min(count, kMaxFunctions));
  // The chosen metric comes first.
  std::vector<size_t> shown{comparison.chosen};
  if (comparison.chosen != diff::kCallsAt) shown.push_back(diff::kCallsAt);
  if (comparison.has_taken_branches) shown.push_back(diff::kTakenBranchesAt);
  const auto costs = [&](const diff::Costs& side) { return array_of(shown, [&](size_t i) { return side[i]; }); };
  Json rows = array_of(comparison.functions, [&](const diff::FunctionChange& change) {
    const Json indexes = array_of(
        links, [&](const Links& side) { return side.contains(change.name) ? Json(side.at(change.name)) : Json(); });
    return Json::array({shortened(change.name), change.module, costs(change.before), costs(change.after), indexes});
  });
  return Json::object({{"measures", array_of(shown, [&](size_t i) { return comparison.measures[i].name; })},
                       {"before", costs(comparison.before.total)},
                       {"after", costs(comparison.after.total)},
                       {"notes", comparison.notes},
                       {"count", count},
                       {"rows", std::move(rows)}});
}

void write_data(OutputFile& output, const std::string& id, const std::string& text) {
  output.write(fmt::format("<script type=\"application/json\" id=\"{}\">", id));
  output.write(text);
  output.write("</script>\n");
}

}  // namespace

std::vector<std::string> write_page(std::vector<diff::NamedProfile> runs, const Options& options, OutputFile& output) {
  for (const std::string& glob : options.functions) {
    const FunctionFilter in_first(runs.front().profile.modules, {glob});
    if (in_first.unmatched() != nullptr) FunctionFilter(runs.back().profile.modules, {glob}).require_matches();
  }
  const std::string_view page(page_start, page_end);
  output.write(page.substr(0, page.find(kDataMark)));
  const bool compares = runs.size() == 2;
  std::vector<std::string> advice;
  std::vector<Links> links;
  size_t source_files = 0;
  for (size_t side = 0; side < runs.size(); side++) {
    const FunctionList functions(runs[side].profile, options.metric);
    RunData data = run_data(runs[side], functions, compares ? &runs[1 - side].profile : nullptr, options);
    write_data(output, fmt::format("run-{}", side), script_text(std::move(data.overview)));
    for (const auto& [index, code] : data.code) write_data(output, fmt::format("code-{}-{}", side, index), code);
    for (const std::string& line : data.advice) {
      if (std::ranges::count(advice, line) == 0) advice.push_back(line);
    }
    source_files += data.source_files;
    if (compares) links.push_back(links_by_name(runs[side].profile, functions));
  }
  if (compares) {
    const diff::Request request{.metric = options.metric, .part = options.part};
    write_data(output, "changes",
               script_text(change_data(diff::compare(std::move(runs[0]), std::move(runs[1]), request), links)));
  }
  output.write(page.substr(page.find(kDataMark) + kDataMark.size()));
  if (source_files > 0) {
    advice.push_back(fmt::format("the page holds source text from {} file{}; --no-source leaves it out", source_files,
                                 source_files == 1 ? "" : "s"));
  }
  return advice;
}

}  // namespace tally::html
