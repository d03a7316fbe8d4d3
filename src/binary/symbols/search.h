// Where binaries, debug info and source files are looked for.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace tally::symbols {

class FileIndex;
std::shared_ptr<FileIndex> new_file_index();

struct SearchOptions {
  std::vector<std::string> folders;
  std::vector<std::string> source_maps;  // each is OLD=NEW
  std::vector<std::string> inputs;       // the profiles being read; those that are archives are searched too
  // What the folders and archives hold. It is filled on first use, and all copies of the options share it.
  std::shared_ptr<FileIndex> index = new_file_index();
};

// Fails on a folder that does not exist, or on a map with no `=`.
void check_search_options(const SearchOptions& search);

// A path from debug info, changed by the first source map that fits it, or else as it is.
std::string apply_source_maps(const std::string& path, const SearchOptions& search);

// The path with its symbolic links and `..` parts resolved, so that one file has one name. A relative path stays
// relative if it leads to a file below the current folder.
std::string resolve_links(const std::string& path);

}  // namespace tally::symbols
