#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/support/bytes.h"

namespace tally {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A file's whole content, read-only. Regular files are mapped; pipes are read to their end.
class MappedFile {
 public:
  MappedFile() = default;
  explicit MappedFile(const std::string& path);
  MappedFile(int fd, const std::string& name);
  MappedFile(MappedFile&& other) noexcept { *this = std::move(other); }
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  Bytes bytes() const { return mapping_.empty() ? Bytes(buffer_) : mapping_; }

 private:
  Bytes mapping_;
  std::vector<u8> buffer_;
};

// Output that replaces `path` only on commit(), so that a failure or a kill leaves the old file whole.
// The constructor fails at once if `path` cannot be written. "-" is stdout; devices and pipes are written in place.
class OutputFile {
 public:
  explicit OutputFile(std::string path, int mode = 0666);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::string& path() const { return path_; }
  void write(Bytes bytes);
  void write(std::string_view text) { write(to_bytes(text)); }
  // Writes zeros, as a hole where it can.
  void skip(u64 size);
  void commit();

 private:
  void flush();
  void write_through(Bytes bytes);

  std::string path_;
  std::string target_;     // path_ with symbolic links followed; empty when writing in place
  std::string temporary_;  // empty while the file has no name
  Descriptor file_;
  std::vector<u8> buffer_;
};

// The absolute path with no symbolic links, or `path` itself where it does not exist.
std::string real_path(const std::string& path);
std::string_view base_name(std::string_view path);

// The path of a file that is installed with tally, such as a plugin. Fails if it is missing.
std::string installed_file(std::string_view name);

}  // namespace tally
