#include "base/support/temporary.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/support/error.h"

namespace tally {
namespace {

[[noreturn]] void fail_to_create() { fail_with_errno("cannot write to " + temporary_root() + " (set TMPDIR)"); }

std::string make_private_folder() {
  std::string path = real_path(temporary_root()) + "/tally-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) fail_to_create();
  return path;
}

}  // namespace

std::string temporary_root() {
  const char* setting = std::getenv("TMPDIR");
  return setting != nullptr && *setting != '\0' ? setting : "/tmp";
}

Descriptor unnamed_temporary_file() {
  std::string path = temporary_root() + "/tally-XXXXXX";
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (!file) fail_to_create();
  unlink(path.c_str());
  return file;
}

TemporaryFolder::TemporaryFolder() : path_(make_private_folder()) {}

std::vector<std::string> TemporaryFolder::file_names() const {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(path(), error)) names.push_back(entry.path().filename());
  return names;
}

}  // namespace tally
