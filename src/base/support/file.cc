#include "base/support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <memory>

#include "base/support/error.h"

namespace tally {
namespace {

constexpr size_t kBufferSize = 1 << 16;
constexpr size_t kMaxPipedSize = size_t{2} << 30;

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

std::string unique_sibling(const std::string& path) {
  static std::atomic<unsigned> serial;
  return fmt::format("{}/.tally-{}-{}.tmp", folder_of(path), getpid(), serial++);
}

Descriptor open_to_read(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_with_errno("cannot open " + path);
  return file;
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

MappedFile::MappedFile(const std::string& path) : MappedFile(open_to_read(path).get(), path) {}

MappedFile::MappedFile(int fd, const std::string& name) {
  struct stat status{};
  if (fstat(fd, &status) != 0) fail_with_errno("cannot read " + name);
  if (S_ISREG(status.st_mode) && status.st_size > 0) {
    void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (start == MAP_FAILED) fail_with_errno("cannot read " + name);
    mapping_ = {static_cast<const u8*>(start), static_cast<size_t>(status.st_size)};
    return;
  }
  if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) fail("cannot read {}: it is a device, not a file", name);
  for (u8 chunk[kBufferSize];;) {
    const ssize_t size = read(fd, chunk, sizeof chunk);
    if (size == 0) return;
    if (size < 0 && errno != EINTR) fail_with_errno("cannot read " + name);
    if (size > 0) buffer_.insert(buffer_.end(), chunk, chunk + size);
    if (buffer_.size() > kMaxPipedSize) fail("{} is longer than the 2 GiB allowed for a pipe; save it to a file", name);
  }
}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(mapping_, other.mapping_);
  std::swap(buffer_, other.buffer_);
  return *this;
}

MappedFile::~MappedFile() {
  if (!mapping_.empty()) munmap(const_cast<u8*>(mapping_.data()), mapping_.size());
}

OutputFile::OutputFile(std::string path, int mode) : path_(std::move(path)) {
  struct stat status{};
  if (path_.empty()) fail("the name of the output file is empty");
  errno = 0;
  if (path_ == "-") {
    file_ = Descriptor(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
  } else if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  } else if (errno != ENAMETOOLONG) {
    target_ = real_path(path_);
    // A file with no name leaves nothing behind after a kill, but not every file system has them.
    file_ = Descriptor(open(folder_of(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    if (!file_) {
      temporary_ = unique_sibling(target_);
      file_ = Descriptor(open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    }
  }
  if (!file_) fail_with_errno("cannot write " + path_);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(Bytes bytes) {
  if (buffer_.size() + bytes.size() > kBufferSize) flush();
  if (bytes.size() > kBufferSize) return write_through(bytes);
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

void OutputFile::skip(u64 size) {
  flush();
  if (!target_.empty() && lseek(file_.get(), static_cast<off_t>(size), SEEK_CUR) >= 0) return;
  for (; size > 0; size -= std::min<u64>(size, kBufferSize)) write(std::vector<u8>(std::min<u64>(size, kBufferSize)));
}

void OutputFile::flush() {
  write_through(buffer_);
  buffer_.clear();
}

void OutputFile::write_through(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_with_errno("cannot write " + path_);
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void OutputFile::commit() {
  flush();
  if (target_.empty()) return;
  if (temporary_.empty()) {
    temporary_ = unique_sibling(target_);
    const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      fail_with_errno("cannot write " + path_);
    }
  }
  file_ = {};
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno("cannot write " + path_);
  temporary_.clear();
}

std::string real_path(const std::string& path) {
  const std::unique_ptr<char, decltype(&std::free)> resolved(realpath(path.c_str(), nullptr), &std::free);
  return resolved ? resolved.get() : path;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string installed_file(std::string_view name) {
  const std::string folder = folder_of(real_path("/proc/self/exe"));
  for (const char* place : {"lib/tally/", "../lib/tally/"}) {
    const std::string path = fmt::format("{}{}{}", folder, place, name);
    if (access(path.c_str(), R_OK) == 0) return real_path(path);
  }
  fail("{} is missing from {}../lib/tally; install tally again", name, folder);
}

}  // namespace tally
