#include "native/record/counter_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/support/error.h"

namespace tally::record {
namespace {

using abi::kPageSize;

constexpr const char* kName = "a process's counter file";

u64 limit_on(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

}  // namespace

SharedPages::SharedPages(int file, u64 offset, u64 size)
    : bytes_(
          static_cast<u8*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, static_cast<off_t>(offset)))),
      size_(size) {
  if (bytes_ == MAP_FAILED) fail_with_errno(fmt::format("cannot map {}", kName));
}

SharedPages::~SharedPages() { munmap(bytes_, size_); }

CounterFile::CounterFile(const abi::FileHeader& header, u64 number, Owner first_owner)
    : owner(std::move(first_owner)),
      file_(memfd_create("tally", MFD_CLOEXEC | MFD_ALLOW_SEALING)),
      serial_(header.serial),
      number_(number),
      source_(file_.get(), header.capacity * kPageSize, kName) {
  // With its size sealed, no process can make the recorder's own mappings fault.
  if (!file_ || ftruncate(file_.get(), static_cast<off_t>(source_.size())) != 0 ||
      pwrite(file_.get(), &header, sizeof header, 0) < 0 ||
      fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
      fchmod(file_.get(), 0600) != 0) {
    fail_with_errno(fmt::format("cannot make {}", kName));
  }
}

Descriptor CounterFile::hand_out() const {
  Descriptor file(open(fmt::format("/proc/self/fd/{}", file_.get()).c_str(), O_RDWR | O_CLOEXEC));
  if (!file || flock(file.get(), LOCK_SH | LOCK_NB) != 0)
    fail_with_errno(fmt::format("cannot open {} through /proc", kName));
  return file;
}

bool CounterFile::is_in_use() const { return flock(file_.get(), LOCK_EX | LOCK_NB) != 0; }

std::vector<solve::ProcessPlace> CounterFile::processes() const {
  std::vector<solve::ProcessPlace> places;
  for (const u32 page : solve::list_processes(source_)) {
    const u64 order = number_ << 32 | page;
    const u32 parent = source_.read<abi::ProcessRecord>(page * kPageSize).parent_pid;
    places.push_back(places.empty()
                         ? solve::ProcessPlace{source_, page, order, owner.id, owner.parent, owner.program->name}
                         : solve::ProcessPlace{source_, page, order, 0, parent != 0 ? parent : owner.id});
  }
  return places;
}

void CounterFile::free_window(u32 process_page, const std::vector<abi::Extent>& extents) const {
  for (const abi::Extent& extent : extents) {
    fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(extent.file_page * kPageSize),
              static_cast<off_t>(extent.count * kPageSize));
  }
  const SharedPages page(file_.get(), process_page * kPageSize, kPageSize);
  __atomic_fetch_add(&page.at<abi::ProcessRecord>().taken_windows, 1, __ATOMIC_RELEASE);
}

void CounterFile::abandon() const {
  const u32 yes = 1;
  std::ignore = pwrite(file_.get(), &yes, sizeof yes, offsetof(abi::FileHeader, is_abandoned));
}

void CounterFile::set_switches(Switches switches) const {
  std::ignore = pwrite(file_.get(), &switches, sizeof switches, offsetof(abi::FileHeader, switches));
}

std::unique_ptr<SharedPages> CounterFile::map_page(u64 offset) const {
  if (offset >= source_.size()) fail("{} is damaged", kName);
  return std::make_unique<SharedPages>(file_.get(), offset, kPageSize);
}

CounterFiles::CounterFiles(const abi::Settings& settings) : header_{.settings = settings} {
  // Only what is touched takes memory.
  constexpr u64 kCapacity = u64{1} << 43;
  constexpr u64 kLeastCapacity = u64{16} << 20;
  const u64 capacity = std::min(kCapacity, limit_on(RLIMIT_FSIZE));
  if (capacity < kLeastCapacity) fail("the limit on file size leaves no room for counters; raise it with `ulimit -f`");
  header_.capacity = static_cast<u32>(capacity / kPageSize);
}

CounterFiles::~CounterFiles() {
  for (const auto& [serial, file] : files_) file->abandon();
}

std::shared_ptr<CounterFile> CounterFiles::find(u64 serial) const {
  const auto found = files_.find(serial);
  return found != files_.end() ? found->second : nullptr;
}

std::shared_ptr<CounterFile> CounterFiles::add(Owner owner, const std::shared_ptr<CounterFile>& fallback) {
  // The rest are for questions, and for files that have ended and are not yet summed.
  if (fallback != nullptr && files_.size() >= limit_on(RLIMIT_NOFILE) / 2) return fallback;
  if (getrandom(&header_.serial, sizeof header_.serial, 0) < 0) fail_with_errno("cannot get random bytes");
  return files_[header_.serial] = std::make_shared<CounterFile>(header_, count_++, std::move(owner));
}

std::vector<std::shared_ptr<CounterFile>> CounterFiles::list() const {
  std::vector<std::shared_ptr<CounterFile>> files;
  files.reserve(files_.size());
  for (const auto& [serial, file] : files_) files.push_back(file);
  return files;
}

std::vector<std::shared_ptr<CounterFile>> CounterFiles::take_ended() {
  std::vector<std::shared_ptr<CounterFile>> ended;
  std::erase_if(files_, [&](const auto& row) {
    if (row.second->is_in_use()) return false;
    ended.push_back(row.second);
    return true;
  });
  return ended;
}

}  // namespace tally::record
