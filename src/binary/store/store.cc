#include "binary/store/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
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
void make_folders(const std::string& folder) {
  for (size_t slash = folder.find('/', 1); slash != std::string::npos; slash = folder.find('/', slash + 1)) {
    mkdir(folder.substr(0, slash).c_str(), 0777);
  }
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) fail_with_folder(folder);
  for (const char* part : kParts) {
    if (mkdir((folder + "/" + part).c_str(), 0777) != 0 && errno != EEXIST) fail_with_folder(folder);
  }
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
      entries.push_back({fmt::format("{}/{}/{}", folder, part, name), status.st_mtim,
                         std::max<u64>(status.st_blocks, 1) * 512, part == kParts[0]});
    }
  }
  return entries;
}

// The time of last use is kept as the time of change, to the minute.
void mark_used(const std::string& path, const struct stat& status) {
  if (std::time(nullptr) - status.st_mtime > 60) utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
}

}  // namespace

Store::Store() : folder_(cache_folder()) {
  if (access((folder_ + "/known").c_str(), F_OK) != 0) make_folders(folder_);
  folder_ = real_path(folder_);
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
  const std::string link = folder_ + "/known/" + content_hash(to_bytes(identity));
  std::string hash(kHashLength, '\0');
  if (readlink(link.c_str(), hash.data(), hash.size()) == kHashLength) return hash;
  // A file that changed just now could change again without its times showing it.
  const bool has_settled = std::time(nullptr) - status.st_ctime > 2;
  hash = content_hash(MappedFile(file, name).bytes());
  if (has_settled) std::ignore = symlink(hash.c_str(), link.c_str());
  return hash;
}

void Store::keep_original(const std::string& hash, Bytes bytes) const {
  const std::string path = cached_original(hash);
  if (utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0) return;
  OutputFile out(path, 0666, OutputFile::Inputs::may_be_replaced);
  out.write(bytes);
  out.commit();
}

Descriptor Store::find(const std::string& key) const {
  const std::string path = path_of(key);
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  // It may have been dropped between the opening and the locking.
  if (!file || (flock(file.get(), LOCK_SH), fstat(file.get(), &status)) != 0 || status.st_nlink == 0) return {};
  mark_used(path, status);
  return file;
}

Descriptor Store::lock(u64 byte) const {
  Descriptor file(open((folder_ + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file) fail_with_folder(folder_);
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(byte), .l_len = 1};
  while (fcntl(file.get(), F_OFD_SETLKW, &range) != 0 && errno == EINTR) {
  }
  return file;
}

Descriptor Store::find_or_write(const std::string& key, const std::function<void(OutputFile&)>& write) {
  if (Descriptor file = find(key)) return file;
  const Descriptor writing = lock(1 + (hash64(to_bytes(key)) >> 2));
  for (;;) {
    if (Descriptor file = find(key)) return file;
    if (access(path_of(key).c_str(), F_OK) == 0) fail_with_errno("cannot read " + path_of(key));
    OutputFile out(path_of(key), 0777, OutputFile::Inputs::may_be_replaced);
    write(out);
    out.commit();
    has_grown_ = true;
  }
}

u64 Store::add_to_sum(const std::string& key, u64 amount) const {
  const std::string link = folder_ + "/known/" + key;
  char digits[24] = {};
  if (readlink(link.c_str(), digits, sizeof digits - 1) > 0) unlink(link.c_str());
  const u64 sum = std::strtoull(digits, nullptr, 10) + amount;
  std::ignore = symlink(std::to_string(sum).c_str(), link.c_str());
  return sum;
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
    const Descriptor file(entry.is_rewritten ? open(entry.path.c_str(), O_RDONLY | O_CLOEXEC) : -1);
    if (file && flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) continue;
    if (unlink(entry.path.c_str()) != 0 && errno != ENOENT) fail_with_errno("cannot remove " + entry.path);
    total -= entry.bytes;
  }
}

}  // namespace tally::cache
