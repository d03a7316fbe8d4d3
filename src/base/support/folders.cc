#include "base/support/folders.h"

#include <filesystem>

#include "base/support/error.h"

namespace tally {

void make_folders(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail("cannot make the folder {}: {}", path, error.message());
}

}  // namespace tally
