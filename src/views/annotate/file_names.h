#pragma once

#include <map>
#include <string>
#include <string_view>

namespace tally::annotate {

// Turns the names of functions into names of files: plain, short, and distinct even where case is ignored.
class FileNames {
 public:
  std::string next(std::string_view function_name);

 private:
  std::map<std::string, size_t> uses_;
};

}  // namespace tally::annotate
