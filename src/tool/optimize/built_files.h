// Each build overwrites the programs and libraries of the one before. These are saved copies that can be put back, so
// that the training command can run with any build.
#pragma once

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

  std::string copy_of(const std::string& path) const;
  void replace_copy(const std::string& path, Bytes content);

  // Writes the saved copies over the files that differ from them.
  void put_back(const Paths& paths) const;

 private:
  bool is_changed(const std::string& path) const;

  TemporaryFolder folder_;
  std::map<std::string, size_t> numbers_;  // of the copies, by the paths of their originals
};

}  // namespace tally::optimize
