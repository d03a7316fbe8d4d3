#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/support/file.h"
#include "binary/symbols/search.h"
#include "profile/model/metrics.h"
#include "profile/model/profile.h"

namespace tally::report {

constexpr std::string_view kSystemCalls = "syscalls";

struct Request {
  std::string view = "function";
  std::string format = "text";
  std::string metric{kInstructions};
  std::string sort;        // a field; empty for the view's own order
  std::optional<u64> top;  // 0 for all rows; by default only text is cut
  u64 depth = 0;           // the levels of a tree; 0 for the view's default
  std::vector<std::string> modules;
  std::vector<std::string> functions;
  std::vector<std::string> focus;
  std::vector<std::string> system_calls;
  std::string per;   // the function by whose calls every metric is divided
  std::string part;  // which part of a profile this is, in words
  bool inlines = false;
  bool folds_plt = false;
  symbols::SearchOptions search;
};

std::vector<std::string> view_names();

// Whether the view shows process or thread ids. For the others, threads of one name may be summed beforehand.
bool shows_ids(const Request& request);

// Names the profile's functions, and regroups them as --inlines, --fold-plt, --function and --focus ask. It needs the
// count of each instruction, so it comes before `threads` are chosen.
void prepare_functions(Profile& profile, const Request& request, const std::vector<std::string>& threads);

// What was not counted is named below text, and on stderr for other formats.
void write_report(Profile profile, const Request& request, OutputFile& out);

}  // namespace tally::report
