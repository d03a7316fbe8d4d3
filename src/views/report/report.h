#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/support/file.h"
#include "binary/symbols/search.h"
#include "profile/model/profile.h"

namespace tally::report {

struct Request {
  std::string view = "function";
  std::string format = "text";
  std::optional<u64> top;  // 0 for all rows; by default only text is cut
  u64 depth = 0;           // the levels of a tree; 0 for the view's default
  std::vector<std::string> modules;
  std::vector<std::string> functions;
  std::vector<std::string> focus;
  symbols::SearchOptions search;
};

std::vector<std::string> view_names();

// What was not counted is named below text, and on stderr for other formats.
void write_report(Profile profile, const Request& request, OutputFile& out);

}  // namespace tally::report
