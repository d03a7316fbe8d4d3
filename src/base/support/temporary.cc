#include "base/support/temporary.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/support/error.h"

namespace tally {
namespace {

[[noreturn]] void fail_to_create() { fail_with_errno("cannot write to " + temporary_root() + " (set TMPDIR)"); }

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

TemporaryFolder::TemporaryFolder() : path_(real_path(temporary_root()) + "/tally-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) fail_to_create();
}

TemporaryFolder::~TemporaryFolder() {
  for (const std::string& name : file_names()) unlink((path_ + "/" + name).c_str());
  rmdir(path_.c_str());
}

std::vector<std::string> TemporaryFolder::file_names() const {
  std::vector<std::string> names;
  DIR* folder = opendir(path_.c_str());
  if (folder == nullptr) return names;
  while (const dirent* entry = readdir(folder)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  closedir(folder);
  return names;
}

}  // namespace tally
