#include "base/support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <mutex>
#include <tuple>

#include "base/support/error.h"

namespace tally {
namespace {

// The time of the last change keeps a new file from being taken for a deleted one whose inode it got.
using FileIdentity = std::tuple<dev_t, ino_t, time_t, long>;

FileIdentity identity_of(const struct stat& status) {
  return {status.st_dev, status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

// Which sources and binaries a command needs shows only as it runs, so they are noted here, where all are opened.
struct FilesRead {
  std::mutex mutex;
  std::vector<FileIdentity> files;
};

FilesRead& files_read() {
  static FilesRead all;
  return all;
}

struct stat start_reading(int fd, const std::string& name) {
  struct stat status{};
  if (fstat(fd, &status) != 0) fail_with_errno("cannot read " + name);
  if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) fail("cannot read {}: it is a device, not a file", name);
  const std::scoped_lock lock(files_read().mutex);
  files_read().files.push_back(identity_of(status));
  return status;
}

[[noreturn]] void fail_as_changed(const std::string& name) { fail("{} was cut short while it was being read", name); }

void read_exactly(int fd, const std::string& name, u8* start, off_t offset, off_t end) {
  while (offset < end) {
    const ssize_t size = pread(fd, start + offset, end - offset, offset);
    if (size == 0) fail_as_changed(name);
    if (size < 0 && errno != EINTR) fail_with_errno("cannot read " + name);
    offset += std::max<ssize_t>(size, 0);
  }
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

std::string path_of(const Descriptor& file) {
  std::error_code none;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", file.get()), none);
}

Descriptor open_to_read(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_with_errno("cannot open " + path);
  return file;
}

MappedFile::MappedFile(const std::string& path) : MappedFile(open_to_read(path).get(), path) {}

MappedFile::MappedFile(int fd, const std::string& name) {
  const struct stat status = start_reading(fd, name);
  if (!S_ISREG(status.st_mode) || status.st_size == 0) {
    read_stream(fd, name, SIZE_MAX);
    return;
  }
  void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (start == MAP_FAILED) fail_with_errno("cannot read " + name);
  mapping_ = {static_cast<const u8*>(start), static_cast<size_t>(status.st_size)};
}

MappedFile MappedFile::copy_of(int fd, const std::string& name, const std::function<void(Bytes)>& check_start) {
  // Mapping memory for a small file costs more than reading it, and unmapping it interrupts the other threads.
  constexpr off_t kMaxSmallSize = 1 << 20;
  const struct stat status = start_reading(fd, name);
  const bool is_stream = !S_ISREG(status.st_mode) || status.st_size == 0;
  MappedFile file;
  if (is_stream) {
    file.read_stream(fd, name, kStartSize);
  } else {
    file.buffer_.resize(status.st_size <= kMaxSmallSize ? status.st_size : kStartSize);
    read_exactly(fd, name, file.buffer_.data(), 0, std::ssize(file.buffer_));
  }
  check_start(Bytes(file.buffer_).first(std::min(file.buffer_.size(), kStartSize)));
  if (is_stream) file.read_stream(fd, name, SIZE_MAX);
  if (status.st_size > kMaxSmallSize) file.copy_sparse(fd, name, status.st_size);
  return file;
}

void MappedFile::read_stream(int fd, const std::string& name, size_t until) {
  constexpr size_t kMaxSize = size_t{2} << 30;
  for (u8 chunk[kStartSize]; buffer_.size() < until;) {
    const ssize_t size = read(fd, chunk, sizeof chunk);
    if (size == 0) return;
    if (size < 0 && errno != EINTR) fail_with_errno("cannot read " + name);
    if (size > 0) buffer_.insert(buffer_.end(), chunk, chunk + size);
    if (buffer_.size() > kMaxSize) fail("{} is longer than the 2 GiB allowed for a pipe; save it to a file", name);
  }
}

// Files of raw counters are mostly holes, which take no memory here either.
void MappedFile::copy_sparse(int fd, const std::string& name, size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail_with_errno("cannot read " + name);
  mapping_ = {static_cast<const u8*>(start), size};
  const auto end = static_cast<off_t>(size);
  for (off_t hole = 0, data = 0; hole < end && (data = lseek(fd, hole, SEEK_DATA)) >= 0;) {
    hole = std::min(lseek(fd, data, SEEK_HOLE), end);
    if (hole < 0) fail_as_changed(name);
    read_exactly(fd, name, static_cast<u8*>(start), data, hole);
  }
  if (lseek(fd, 0, SEEK_END) < end) fail_as_changed(name);
}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(mapping_, other.mapping_);
  std::swap(buffer_, other.buffer_);
  return *this;
}

MappedFile::~MappedFile() {
  if (!mapping_.empty()) munmap(const_cast<u8*>(mapping_.data()), mapping_.size());
}

bool was_read(const std::string& path) {
  struct stat status{};
  const std::scoped_lock lock(files_read().mutex);
  return stat(path.c_str(), &status) == 0 && std::ranges::count(files_read().files, identity_of(status)) > 0;
}

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code error;
  return std::filesystem::equivalent(a, b, error);
}

std::string real_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path resolved = std::filesystem::canonical(path, error);
  return error ? path : resolved.string();
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string installed_file(std::string_view name) {
  const std::string folder = std::filesystem::path(real_path("/proc/self/exe")).remove_filename();
  for (const char* place : {"lib/tally/", "../lib/tally/"}) {
    const std::string path = fmt::format("{}{}{}", folder, place, name);
    if (access(path.c_str(), R_OK) == 0) return real_path(path);
  }
  fail("{} is missing from {}../lib/tally; install tally again", name, folder);
}

}  // namespace tally
