#include "native/record/shared_region.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/support/error.h"

namespace tally::record {
namespace {

constexpr const char* kName = "the memory shared with the program";
// Only what is touched takes memory. Each process uses a few MiB of this, for good.
constexpr u64 kCapacity = u64{1} << 46;
// Processes go on taking granules between two looks.
constexpr u64 kMappedAhead = u64{64} << 30;

// A zombie has ended too.
bool is_gone(pid_t pid) {
  const Descriptor process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!process) return kill(pid, 0) != 0 && errno == ESRCH;
  pollfd ended{process.get(), POLLIN, 0};
  return poll(&ended, 1, 0) > 0;
}

}  // namespace

SharedRegion::SharedRegion(abi::Limits limits) : file_(memfd_create("tally", MFD_CLOEXEC)), view_({}, kName) {
  rlimit file_size{};
  getrlimit(RLIMIT_FSIZE, &file_size);
  capacity_ = align_down(std::min<u64>(kCapacity, file_size.rlim_cur), TALLY_GRANULE);
  if (capacity_ < 64 * TALLY_GRANULE)
    fail("the limit on file size leaves no room for counters; raise it with `ulimit -f`");
  const abi::Region header{.capacity = static_cast<u32>(capacity_ / TALLY_GRANULE), .limits = limits};
  if (!file_ || ftruncate(file(), static_cast<off_t>(capacity_)) != 0 ||
      pwrite(file(), &header, sizeof header, 0) < 0) {
    fail_with_errno(fmt::format("cannot make {}", kName));
  }
  update();
}

SharedRegion::~SharedRegion() {
  reinterpret_cast<abi::Region*>(base_)->is_abandoned = 1;
  munmap(base_, mapped_);
}

void SharedRegion::update() {
  const u64 used = base_ != nullptr ? u64{view_.header().granules} * TALLY_GRANULE : 0;
  // Under a limit on address space, less must do.
  for (u64 ahead = kMappedAhead; mapped_ < std::min(capacity_, used + ahead / 2); ahead /= 4) {
    const u64 size = std::min(capacity_, used + ahead);
    void* base = base_ != nullptr ? mremap(base_, mapped_, size, MREMAP_MAYMOVE)
                                  : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file(), 0);
    if (base == MAP_FAILED && ahead <= 16 * TALLY_GRANULE) fail_with_errno(fmt::format("cannot map {}", kName));
    if (base == MAP_FAILED) continue;
    base_ = static_cast<u8*>(base);
    mapped_ = size;
    view_ = {{base_, mapped_}, kName, file()};
  }
  for (const u32 ledger : view_.ledgers(newest_)) ledgers_.push_back(newest_ = ledger);
}

bool SharedRegion::has_ended(u32 ledger) const {
  const u32 pid = view_.ledger(ledger).outer_pid;
  if (pid == 0) return false;
  // After exec the same process has a newer ledger.
  const auto newer = std::ranges::find(ledgers_, ledger) + 1;
  return std::any_of(newer, ledgers_.end(), [&](u32 other) { return view_.ledger(other).outer_pid == pid; }) ||
         is_gone(static_cast<pid_t>(pid));
}

bool SharedRegion::has_fork_under_way() const {
  return __atomic_load_n(&view_.header().forks_under_way, __ATOMIC_ACQUIRE) != 0;
}

bool SharedRegion::has_living_fork_under_way() {
  update();
  return has_fork_under_way() && std::ranges::any_of(view_.header().recent_forks, [this](u32 pid) {
           const auto is_its_ledger = [&](u32 ledger) { return view_.ledger(ledger).pid == pid; };
           return pid != 0 && std::ranges::none_of(ledgers_, is_its_ledger) && !is_gone(static_cast<pid_t>(pid));
         });
}

void SharedRegion::release(u32 ledger) {
  const auto punch = [&](u32 granule, u32 count) {
    fallocate(file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, off_t{granule} * TALLY_GRANULE,
              off_t{count} * TALLY_GRANULE);
  };
  for (const u32 granule : view_.arenas(view_.ledger(ledger))) {
    const auto& header = view_.at<abi::Arena>(granule);
    for (const abi::Extent& extent :
         std::vector(header.extents, header.extents + std::min(header.extent_count, abi::Arena::kMaxExtents))) {
      punch(extent.region_granule, extent.count);
    }
  }
  std::erase(ledgers_, ledger);
  // A forked child starts by copying its parent's ledger, even if the parent has ended by then.
  spent_ledgers_.push_back(ledger);
  if (has_fork_under_way()) return;
  for (const u32 spent : std::exchange(spent_ledgers_, {})) punch(spent, abi::Ledger::kGranules);
}

}  // namespace tally::record
