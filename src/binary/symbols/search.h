// Where binaries, debug info and source files are looked for.
#pragma once

#include <string>
#include <vector>

namespace tally::symbols {

struct SearchOptions {
  std::vector<std::string> folders;
  std::vector<std::string> source_maps;  // each is OLD=NEW
};

// Fails on a folder that does not exist, or on a map with no `=`.
void check_search_options(const SearchOptions& search);

// A path from debug info, remapped by the first map that fits, and without `.` and `..` parts.
std::string map_source_path(const std::string& path, const SearchOptions& search);

}  // namespace tally::symbols
