#include "tool/commands/view_options.h"

#include "base/support/error.h"
#include "tool/load/detect.h"

namespace tally {

void add_search_options(std::vector<cli::Option>& options, symbols::SearchOptions& search) {
  options.push_back(
      {"--search-dir", &search.folders, "Also look for binaries and debug info in this folder (repeatable)", "DIR"});
  options.push_back({"--source-map", &search.source_maps,
                     "Sources that were built in folder OLD are now in NEW (repeatable)", "OLD=NEW"});
}

cli::Option syntax_option(std::string& syntax) {
  return {"--syntax", &syntax, "For x86-64: intel (default) or att", "NAME", {"intel", "att"}};
}

std::string checked_output(const std::string& path) {
  if (holds_profile(path)) fail("{} is a profile, which the output would replace; give -o another name", path);
  return path;
}

}  // namespace tally
