#include "base/support/folders.h"

#include <sys/stat.h>

#include <cerrno>

#include "base/support/error.h"

namespace tally {

void make_folders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    if (mkdir(path.substr(0, end).c_str(), 0777) != 0 && errno != EEXIST)
      fail_with_errno("cannot make the folder " + path);
  }
}

}  // namespace tally
