#pragma once

#include <string>
#include <vector>

#include "base/support/file.h"

namespace tally {

// $TMPDIR, else /tmp.
std::string temporary_root();

// An empty file, open for reading and writing, that vanishes when it is closed.
Descriptor unnamed_temporary_file();

// A private folder. It is removed with all that it holds, also when a signal such as SIGINT ends tally.
class TemporaryFolder {
 public:
  TemporaryFolder();

  // Absolute.
  const std::string& path() const { return path_.get(); }
  std::vector<std::string> file_names() const;

 private:
  TemporaryPath path_;
};

}  // namespace tally
