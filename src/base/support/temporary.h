#pragma once

#include <string>

#include "base/support/file.h"

namespace tally {

// $TMPDIR, else /tmp.
std::string temporary_root();

// An empty file, open for reading and writing, that vanishes when it is closed.
Descriptor unnamed_temporary_file();

// A private folder for plain files, which is removed with them.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  // Absolute.
  const std::string& path() const { return path_; }
  std::vector<std::string> file_names() const;

 private:
  std::string path_;
};

}  // namespace tally
