#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/support/bytes.h"
#include "base/support/temporary_path.h"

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

// The real path of an open file, as /proc shows it.
std::string path_of(const Descriptor& file);

// Fails if the file cannot be opened.
Descriptor open_to_read(const std::string& path);

// A file's whole content, read-only. Regular files are mapped; pipes are read to their end.
class MappedFile {
 public:
  MappedFile() = default;
  explicit MappedFile(const std::string& path);
  MappedFile(int fd, const std::string& name);
  // A copy in memory, for a file that another process may shorten or change meanwhile, which a mapping would not
  // survive. `check_start` sees the first kStartSize bytes, and can throw before the rest is read.
  static MappedFile copy_of(int fd, const std::string& name, const std::function<void(Bytes)>& check_start);
  static constexpr size_t kStartSize = 1 << 16;

  MappedFile(MappedFile&& other) noexcept { *this = std::move(other); }
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  Bytes bytes() const { return mapping_.empty() ? Bytes(buffer_) : mapping_; }

 private:
  void read_stream(int fd, const std::string& name, size_t until);
  void copy_sparse(int fd, const std::string& name, size_t size);

  Bytes mapping_;
  std::vector<u8> buffer_;
};

// Whether a MappedFile of this process has held the file that is now at `path`.
bool was_read(const std::string& path);

// Output that replaces `path` only on commit(), so that a failure or a kill leaves the old file whole. A replaced file
// keeps its mode and, where that is allowed, its owner; `mode` is for a new one.
//
// "-" is stdout. Devices, pipes and names of open descriptors such as /dev/stdout are written in place as the output
// comes. A file that cannot be replaced, such as a mount point, is overwritten on commit().
class OutputFile {
 public:
  enum class Inputs : u8 { are_kept, may_be_replaced };

  // Fails at once if `path` cannot be written. By default, commit() refuses to replace a file that was_read().
  explicit OutputFile(std::string path, int mode = 0666, Inputs inputs = Inputs::are_kept);

  const std::string& path() const { return path_; }
  // Whether what is written cannot be taken back or written over.
  bool is_stream() const { return target_.empty(); }
  // Fails unless the disk has room for `size` bytes now.
  void require_room(u64 size) const;

  void write(Bytes bytes);
  void write(std::string_view text) { write(to_bytes(text)); }
  // Writes zeros, as a hole where it can.
  void skip(u64 size);
  void commit();

 private:
  void open_draft();
  void flush();
  void check_inputs() const;
  bool rename_draft();
  void overwrite_target();

  std::string path_;
  int mode_;
  Inputs inputs_;
  std::string target_;  // path_ with symbolic links followed; empty for a stream
  bool must_overwrite_ = false;
  Descriptor file_;                          // the stream, or a draft of the target
  std::optional<TemporaryPath> draft_name_;  // none while the draft has no name
  std::vector<u8> buffer_;
};

// Whether both paths lead to one existing file.
bool is_same_file(const std::string& a, const std::string& b);

// The absolute path with no symbolic links, or `path` itself where it does not exist.
std::string real_path(const std::string& path);
std::string_view base_name(std::string_view path);

// The path of a file that is installed with tally, such as a plugin. Fails if it is missing.
std::string installed_file(std::string_view name);

}  // namespace tally
