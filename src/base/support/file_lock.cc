#include "base/support/file_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/support/error.h"

namespace tally {

// flock() would wait for ever in a script that already runs tally under flock(1) on the same file.
FileLock::FileLock(const std::string& path, int mode) : path_(path) {
  do {
    was_made_ = access(path.c_str(), F_OK) != 0;
    file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, mode));
    if (!file_) fail_with_errno("cannot write " + path);
    struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    while (fcntl(file_.get(), F_OFD_SETLKW, &whole) != 0) {
      if (errno != EINTR) fail_with_errno("cannot lock " + path);
    }
  } while (!holds_the_file_at_its_path());
}

FileLock::~FileLock() {
  if (was_made_ && holds_the_file_at_its_path() && lseek(file_.get(), 0, SEEK_END) == 0)
    unlink(real_path(path_).c_str());
}

// The process that had its turn before may have replaced the file.
bool FileLock::holds_the_file_at_its_path() const {
  struct stat held{};
  struct stat named{};
  return fstat(file_.get(), &held) == 0 && stat(path_.c_str(), &named) == 0 && held.st_dev == named.st_dev &&
         held.st_ino == named.st_ino;
}

}  // namespace tally
