// Each build overwrites the programs and libraries of the one before. These are saved copies that can be put back, so
// that the training command can run with any build.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "base/support/temporary.h"

namespace tally::optimize {

using Paths = std::set<std::string>;

class BuiltFiles {
 public:
  // Saves the files as they are now.
  explicit BuiltFiles(const Paths& paths);

  // Those of the saved files that are different now.
  Paths changed() const;
  // Those that have been written since, even with the same content.
  Paths written_since() const;

  std::string copy_of(const std::string& path) const;
  void replace_copy(const std::string& path, Bytes content);

  // Writes the saved copies over the files that differ from them.
  void put_back(const Paths& paths) const;

 private:
  bool is_changed(const std::string& path) const;

  struct Saved {
    std::string copy;
    std::filesystem::file_time_type written;
  };

  TemporaryFolder folder_;
  std::map<std::string, Saved> saved_;  // by the path of the original
};

}  // namespace tally::optimize
