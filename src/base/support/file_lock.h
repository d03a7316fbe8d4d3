#pragma once

#include <string>

#include "base/support/file.h"

namespace tally {

// Makes processes that read a file and then replace it take turns, so that none loses another's change.
class FileLock {
 public:
  // Waits for its turn. A file that is missing is made, empty and with `mode`, and removed again if nothing replaces
  // it.
  FileLock(const std::string& path, int mode);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  bool holds_the_file_at_its_path() const;

  std::string path_;
  Descriptor file_;
  bool was_made_ = false;
};

}  // namespace tally
