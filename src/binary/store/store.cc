#include "binary/store/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <memory>

#include "base/support/error.h"
#include "base/support/hash.h"
#include "base/support/text.h"
#include "binary/store/cache_folder.h"

namespace tally::cache {
namespace {

constexpr const char* kParts[] = {"rewritten", "originals", "known"};
constexpr size_t kHashLength = 32;

[[noreturn]] void fail_with_folder(const std::string& folder) {
  fail("cannot write the cache folder {}: {}; set TALLY_CACHE to another", folder, std::strerror(errno));
}

// The cache holds copies of private programs, so its own folder is private.
void make_cache_folders(const std::string& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(folder + "/").parent_path().parent_path(), ignored);
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) fail_with_folder(folder);
}

// tally runs what the cache holds. Many systems give each user a group of their own, and let it write.
void require_private(const std::string& path, const struct stat& status) {
  const bool is_own_group = status.st_gid == getegid() && status.st_gid == geteuid();
  if (status.st_uid == geteuid() && (status.st_mode & (is_own_group ? S_IWOTH : S_IWOTH | S_IWGRP)) == 0) return;
  fail("{} of tally's cache can be changed by another user; set TALLY_CACHE to a folder that is yours alone", path);
}

// Locked against trimming.
Descriptor open_entry(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  // It may have been dropped between the opening and the locking.
  if (!file || (flock(file.get(), LOCK_SH), fstat(file.get(), &status)) != 0 || status.st_nlink == 0) return {};
  require_private(path, status);
  return file;
}

struct Entry {
  std::string path;
  timespec used;
  u64 bytes;
  bool is_rewritten;
};

// Only what the cache itself would have named, since the folder is the user's choice.
std::vector<Entry> list_entries(const std::string& folder) {
  std::vector<Entry> entries;
  for (const char* part : kParts) {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir((folder + "/" + part).c_str()), closedir);
    while (const dirent* item = listing ? readdir(listing.get()) : nullptr) {
      const std::string_view name = item->d_name;
      const bool is_own = name.find_first_not_of("0123456789abcdef") >= kHashLength && name.size() >= kHashLength;
      struct stat status{};
      if (!is_own || fstatat(dirfd(listing.get()), item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
      const u64 bytes = std::max<u64>(status.st_blocks, 1) * 512;
      if (part == kParts[0]) lstat(fmt::format("{}/known/{}", folder, name).c_str(), &status);
      entries.push_back({fmt::format("{}/{}/{}", folder, part, name), status.st_mtim, bytes, part == kParts[0]});
    }
  }
  return entries;
}

// The time of last use is kept as the time of change. A rewritten file leaves that to the link that holds its hash,
// since touching the file would mean hashing it again.
void mark_used(const std::string& path) { utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW); }

}  // namespace

Store::Store() : folder_(cache_folder()) {
  if (access(folder_.c_str(), F_OK) != 0) make_cache_folders(folder_);
  folder_ = real_path(folder_);
  for (const char* part : {"", kParts[0], kParts[1], kParts[2]}) {
    const std::string path = folder_ + "/" + part;
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 &&
        ((mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) || stat(path.c_str(), &status) != 0)) {
      fail_with_folder(folder_);
    }
    require_private("the folder " + path, status);
  }
  struct statvfs disk{};
  if (access(path_of("").c_str(), W_OK) != 0 || statvfs(folder_.c_str(), &disk) != 0) fail_with_folder(folder_);
  if ((disk.f_flag & ST_NOEXEC) != 0)
    fail("programs cannot run from the cache folder {}; set TALLY_CACHE to another", folder_);
}

std::string Store::content_hash_of(int file, const std::string& name) const {
  struct stat status{};
  if (fstat(file, &status) != 0) fail_with_errno("cannot read " + name);
  const std::string identity =
      fmt::format("{} {} {} {}.{} {}.{}", status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                  status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  const std::string memo = content_hash(to_bytes(identity));
  std::string hash = recall(memo);
  if (hash.size() == kHashLength) return hash;
  // A file that changed just now could change again without its times showing it.
  const bool is_old_enough = std::time(nullptr) - status.st_ctime > 2;
  hash = content_hash(MappedFile(file, name).bytes());
  if (is_old_enough) remember(memo, hash);
  return hash;
}

std::string Store::recall(const std::string& name) const {
  std::error_code none;
  return std::filesystem::read_symlink(folder_ + "/known/" + name, none);
}

void Store::remember(const std::string& name, const std::string& words) const {
  const std::string link = folder_ + "/known/" + name;
  unlink(link.c_str());
  std::ignore = symlink(words.c_str(), link.c_str());
}

Descriptor Store::find_original(const std::string& hash) const {
  const std::string path = folder_ + "/originals/" + hash;
  mark_used(path);
  return open_entry(path);
}

std::optional<MappedFile> Store::keep_original(const std::string& hash, Bytes bytes) const {
  const std::string path = folder_ + "/originals/" + hash;
  const Descriptor writing = lock_for(hash);
  for (bool is_copied = false;; is_copied = true) {
    if (const Descriptor kept = find_original(hash)) {
      MappedFile copy(kept.get(), path);
      if (content_hash(copy.bytes()) == hash) return copy;
      unlink(path.c_str());
    }
    if (is_copied || bytes.empty()) return std::nullopt;
    // A process of another user may run it, through a descriptor.
    OutputFile out(path, 0755, OutputFile::Inputs::may_be_replaced);
    out.write(bytes);
    out.commit();
  }
}

Descriptor Store::find(const std::string& key) const {
  Descriptor file = open_entry(path_of(key));
  if (!file || content_hash_of(file.get(), path_of(key)) != recall(key)) return {};
  mark_used(folder_ + "/known/" + key);
  return file;
}

Descriptor Store::lock(u64 byte) const {
  Descriptor file(open((folder_ + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file) fail_with_folder(folder_);
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(byte), .l_len = 1};
  while (fcntl(file.get(), F_OFD_SETLKW, &range) != 0 && errno == EINTR) {
  }
  return file;
}

Descriptor Store::lock_for(const std::string& key) const { return lock(2 + (hash64(to_bytes(key)) >> 2)); }

void Store::write_and_seal(const std::string& key, const std::function<void(OutputFile&)>& write) const {
  OutputFile out(path_of(key), 0755, OutputFile::Inputs::may_be_replaced);
  write(out);
  // The hash shows a file that a crash has cut short, so there is no need to wait for the disk as a replacement would.
  unlink(path_of(key).c_str());
  out.commit();
  remember(key, content_hash(MappedFile(path_of(key)).bytes()));
}

void Store::write_if_missing(const std::string& key, const std::function<void(OutputFile&)>& write) const {
  const Descriptor writing = lock_for(key);
  if (!find(key)) write_and_seal(key, write);
}

void Store::replace(const std::string& key, const std::function<void(OutputFile&)>& write) const {
  const Descriptor writing = lock_for(key);
  write_and_seal(key, write);
}

u32 Store::take_range(u32 size, u32 begin, u32 end) const {
  const Descriptor file = lock(0);
  u32 next = 0;
  const bool is_usable = pread(file.get(), &next, sizeof next, 0) == sizeof next && next >= begin && next % 4096 == 0 &&
                         u64{next} + size <= end;
  const u32 place = is_usable ? next : begin;
  next = place + size;
  std::ignore = pwrite(file.get(), &next, sizeof next, 0);
  return place;
}

u64 size_limit() {
  const char* setting = std::getenv("TALLY_CACHE_LIMIT");
  if (setting == nullptr || *setting == '\0') return u64{4} << 30;
  try {
    return parse_size(setting);
  } catch (const Error& error) {
    fail("TALLY_CACHE_LIMIT: {}", error.what());
  }
}

Usage measure(const std::string& folder) {
  Usage usage;
  for (const Entry& entry : list_entries(folder)) {
    usage.rewritten_files += entry.is_rewritten ? 1 : 0;
    usage.bytes += entry.bytes;
  }
  return usage;
}

void trim(const std::string& folder, u64 limit) {
  std::vector<Entry> entries = list_entries(folder);
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.used.tv_sec, entry.used.tv_nsec); });
  u64 total = 0;
  for (const Entry& entry : entries) total += entry.bytes;
  for (const Entry& entry : entries) {
    if (total <= limit) return;
    const Descriptor file(open(entry.path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
    if (file && flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) continue;
    if (unlink(entry.path.c_str()) != 0 && errno != ENOENT) fail_with_errno("cannot remove " + entry.path);
    total -= entry.bytes;
  }
}

}  // namespace tally::cache
