// The usual way to replace a file safely is to write a draft beside it and rename that. It goes wrong for many things
// that people give to -o: renaming over /dev/stdout would replace the link itself, a FIFO's reader would never see the
// draft, and a container's single-file volume is a mount point, which cannot be renamed over at all.
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <tuple>

#include "base/support/error.h"
#include "base/support/file.h"

namespace tally {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBufferSize = 1 << 16;

[[noreturn]] void fail_to_write(const std::string& path) { fail_with_errno("cannot write " + path); }

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

bool is_in_proc(const fs::path& path) {
  struct statfs system{};
  return statfs(folder_of(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

// Follows the links at the end of a path, also to a file that does not exist yet. It stops in /proc, whose links stand
// for open files and not for the names that they show.
fs::path follow_links(fs::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMaxLinks && !is_in_proc(path) && fs::is_symlink(path, error); links++) {
    path = folder_of(path) / fs::read_symlink(path, error);
  }
  return path;
}

// Sharing one of our own descriptors keeps its position, so that `-o /dev/stdout >> log` appends.
int open_stream(const fs::path& path) {
  if (path == "-") return dup(STDOUT_FILENO);
  std::error_code error;
  if (fs::is_symlink(path, error) && is_same_file(folder_of(path), "/proc/self/fd")) {
    return dup(std::atoi(path.filename().c_str()));
  }
  return open(path.c_str(), O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
}

// If tally was started with stderr closed, its messages must not land in a file that got that number.
Descriptor above_standard_streams(int fd) {
  const Descriptor first(fd);
  return first ? Descriptor(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) : Descriptor();
}

bool is_mount_point(const std::string& path) {
  struct statx status{};
  return statx(AT_FDCWD, path.c_str(), 0, 0, &status) == 0 && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

std::string unique_sibling(const std::string& path) {
  static std::atomic<unsigned> serial;
  u32 random = 0;  // process ids repeat between containers that share a folder
  std::ignore = getentropy(&random, sizeof random);
  return folder_of(path) / fmt::format(".tally-{:08x}-{}.tmp", random, serial++);
}

void write_all(int fd, Bytes bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_to_write(path);
    if (written > 0) bytes = bytes.subspan(written);
  }
}

// A file system that cannot reserve space is taken to have it.
void reserve(int fd, u64 size, const std::string& path) {
  if (fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) fail_to_write(path);
}

Descriptor open_to_overwrite(const std::string& target, const std::string& path) {
  Descriptor file(open(target.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file) fail_to_write(path);
  return file;
}

}  // namespace

OutputFile::OutputFile(std::string path, int mode, Inputs inputs)
    : path_(std::move(path)), mode_(mode), inputs_(inputs) {
  if (path_.empty()) fail("the name of the output file is empty");
  const fs::path target = path_ == "-" ? fs::path(path_) : follow_links(path_);
  struct stat status{};
  const bool exists = stat(target.c_str(), &status) == 0;
  if (path_ != "-" && !exists && errno != ENOENT) fail_to_write(path_);
  if (path_ == "-" || is_in_proc(target) || (exists && !S_ISREG(status.st_mode))) {
    file_ = above_standard_streams(open_stream(target));
    if (file_ && (fcntl(file_.get(), F_GETFL) & O_ACCMODE) == O_RDONLY)
      fail("cannot write {}: it is open for reading", path_);
  } else {
    target_ = target;
    check_inputs();
    if (exists && access(target_.c_str(), W_OK) != 0) fail_to_write(path_);
    must_overwrite_ = exists && (is_mount_point(target_) || access(folder_of(target).c_str(), W_OK) != 0);
    open_draft();
  }
  if (!file_) fail_to_write(path_);
}

void OutputFile::open_draft() {
  // A file with no name leaves nothing behind after SIGKILL, but not every file system has them.
  file_ =
      above_standard_streams(must_overwrite_ ? memfd_create("tally-output", MFD_CLOEXEC)
                                             : open(folder_of(target_).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode_));
  if (file_) return;
  const int mode = access(target_.c_str(), F_OK) == 0 ? 0600 : mode_;
  draft_name_.emplace(unique_sibling(target_));
  file_ = above_standard_streams(open(draft_name_->get().c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
}

void OutputFile::require_room(u64 size) const {
  if (is_stream()) {
    // /dev/full refuses even this.
    if (::write(file_.get(), "", 0) < 0) fail_to_write(path_);
    return;
  }
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (limit.rlim_cur == 0) fail("cannot write {}: the limit on file sizes is 0; see `ulimit -f`", path_);
  size = std::min<u64>(size, limit.rlim_cur);
  reserve(must_overwrite_ ? open_to_overwrite(target_, path_).get() : file_.get(), size, path_);
}

void OutputFile::write(Bytes bytes) {
  if (buffer_.size() + bytes.size() > kBufferSize) flush();
  if (bytes.size() > kBufferSize) return write_all(file_.get(), bytes, path_);
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

void OutputFile::skip(u64 size) {
  flush();
  if (!is_stream() && lseek(file_.get(), static_cast<off_t>(size), SEEK_CUR) >= 0) return;
  for (; size > 0; size -= std::min<u64>(size, kBufferSize)) write(std::vector<u8>(std::min<u64>(size, kBufferSize)));
}

void OutputFile::flush() {
  write_all(file_.get(), buffer_, path_);
  buffer_.clear();
}

void OutputFile::check_inputs() const {
  if (inputs_ == Inputs::are_kept && was_read(target_)) {
    fail("{} is an input of this command, which the output would replace; give -o another name", path_);
  }
}

void OutputFile::commit() {
  flush();
  if (is_stream()) return;
  check_inputs();
  if (must_overwrite_ || !rename_draft()) overwrite_target();
  file_ = {};
  draft_name_.reset();
}

// Returns false if the target can be written but not replaced, as another user's file in /tmp.
bool OutputFile::rename_draft() {
  if (struct stat old{}; stat(target_.c_str(), &old) == 0) {
    // A program must be runnable, even if the file that it replaces was not.
    const bool must_run = (mode_ & 0111) != 0 && (old.st_mode & 0111) == 0;
    mode_t mode = (old.st_mode & 0777) | (must_run ? (old.st_mode & 0444) >> 2 : 0);
    // What the old group could do must not pass to another group.
    if (fchown(file_.get(), old.st_uid, old.st_gid) != 0 && fchown(file_.get(), -1, old.st_gid) != 0) {
      mode = (mode & 0707) | (mode & 07) << 3;
    }
    fchmod(file_.get(), mode);
    // Without this, a crash of the machine could leave neither the old content nor the new.
    if (fsync(file_.get()) != 0 && errno != EINVAL) fail_to_write(path_);
  }
  if (!draft_name_) {
    const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
    draft_name_.emplace(unique_sibling(target_));
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft_name_->get().c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_to_write(path_);
  }
  // A network file system reports a failed write only when a descriptor is closed.
  if (close(dup(file_.get())) != 0) fail_to_write(path_);
  if (rename(draft_name_->get().c_str(), target_.c_str()) == 0) return true;
  if (errno != EBUSY && errno != EPERM) fail_to_write(path_);
  return false;
}

void OutputFile::overwrite_target() {
  if (lseek(file_.get(), 0, SEEK_SET) != 0) fail_to_write(path_);
  const MappedFile draft(file_.get(), path_);
  const Descriptor target = open_to_overwrite(target_, path_);
  reserve(target.get(), draft.bytes().size(), path_);
  write_all(target.get(), draft.bytes(), path_);
  if (ftruncate(target.get(), std::ssize(draft.bytes())) != 0 || (fsync(target.get()) != 0 && errno != EINVAL))
    fail_to_write(path_);
}

}  // namespace tally
