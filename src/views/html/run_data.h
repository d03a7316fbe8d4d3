// All that the page shows of one profile. page/state.js reads it.
#pragma once

#include <string>
#include <vector>

#include "views/html/function_list.h"
#include "views/html/page.h"

namespace tally::html {

struct RunData {
  Json overview;
  std::vector<std::pair<size_t, std::string>> code;  // by function; the page parses each when it is opened
  std::vector<std::string> advice;
  size_t source_files = 0;  // whose text is in `code`
};

// `other` is the profile to compare with, or null.
RunData run_data(const diff::NamedProfile& run, const FunctionList& functions, const Profile* other,
                 const Options& options);

}  // namespace tally::html
