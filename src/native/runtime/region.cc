// No descriptor stays open in the program. More of the region is mapped without one: mremap with an old size of zero
// duplicates a shared mapping, to any length, and the part that is wanted is then moved into place.
#include "native/runtime/region.h"

#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/resource.h>

namespace tally::runtime {
namespace {

constexpr u64 kGranule = TALLY_GRANULE;

u32 granules_for(u64 size) { return static_cast<u32>(align_up(size, kGranule) / kGranule); }

void note_loss() {
  if (process().ledger != nullptr) process().ledger->has_losses = 1;
}

// A counter's first touch on a full disk would kill the program, and so would passing the limit on file size.
bool has_room_for(u64 size, u64 growth) {
  struct {
    u64 type, block_size, blocks, free, available, rest[10];
  } disk{};
  rlimit64 limit{};
  sys(__NR_getrlimit, RLIMIT_FSIZE, &limit);
  const bool is_full = sys(__NR_statfs, process().output, &disk) == 0 && disk.blocks != 0 &&
                       disk.available * disk.block_size < 2 * growth;
  return size <= limit.rlim_cur && !is_full;
}

bool grow_raw_profile(u32 granules) {
  Process& self = process();
  FileStatus status{};
  if (self.is_recorded || sys(__NR_stat, self.output, &status) != 0 || status.inode != self.output_inode) return false;
  // Some slack, for a program that gives up its right to the file.
  const u32 capacity = granules + granules / 4 + 8;
  if (!has_room_for(capacity * kGranule, (capacity - self.region->capacity) * kGranule)) return false;
  if (sys(__NR_truncate, self.output, capacity * kGranule) != 0) return false;
  self.region->capacity = capacity;
  return true;
}

// Returns the first granule, or 0.
u32 take_granules(u32 count) {
  abi::Region& region = *process().region;
  if (process().is_private) return 0;
  const u32 first = __atomic_fetch_add(&region.granules, count, __ATOMIC_RELAXED);
  return first + count <= region.capacity || grow_raw_profile(first + count) ? first : 0;
}

// At `address`, or anywhere if that is 0. Returns 0 on failure.
u64 map_granules(u32 first, u32 count, u64 address) {
  const Process& self = process();
  if (first == 0) return 0;
  const u64 skipped = (first - self.cursor_granule) * kGranule;
  const u64 size = count * kGranule;
  const i64 whole = sys(__NR_mremap, self.cursor, 0, skipped + size, MREMAP_MAYMOVE);
  if (whole < 0) return 0;
  sys(__NR_munmap, whole, skipped);
  if (address == 0) return whole + skipped;
  if (sys(__NR_mremap, whole + skipped, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) >= 0) return address;
  sys(__NR_munmap, whole + skipped, size);
  return 0;
}

// For good, at `address`. Where the region has no room the memory is private, so that the program still runs.
u32 map_new(u32 count, u64 address) {
  Process& self = process();
  const u32 first = take_granules(count);
  if (map_granules(first, count, address) != 0) {
    self.cursor = address + (count - 1) * kGranule;
    self.cursor_granule = first + count - 1;
    return first;
  }
  if (map_private(count * kGranule, address, MAP_FIXED) == nullptr)
    die("the program has no address space left for counters");
  return 0;
}

// The region's header and two places for ledgers lie after the Process. A forked child needs its parent's for a moment.
constexpr u64 kHeaderAddress = align_up(TALLY_PROCESS + sizeof(Process), kGranule);
constexpr u64 kLedgerSize = abi::Ledger::kGranules * kGranule;

void map_header(i64 file) {
  Process& self = process();
  self.is_private =
      file < 0 || sys(__NR_mmap, kHeaderAddress, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) < 0;
  if (self.is_private) map_private(kPage, kHeaderAddress, MAP_FIXED);
  self.region = at<abi::Region>(kHeaderAddress);
  self.cursor = kHeaderAddress;
  self.cursor_granule = 0;
}

void name_output(u64 attempt) {
  Process& self = process();
  const char* pattern = self.output_pattern;
  const char* extension = pattern + length_of(pattern);
  for (const char* next = last_component(pattern); *next != '\0'; next++) {
    if (*next == '.' && next != last_component(pattern)) extension = next;
  }
  TextBuilder name(self.output);
  for (const char* next = pattern;; next++) {
    if (next == extension && attempt != 0) name.add(".").add(attempt);
    if (*next == '\0') return;
    if (next[0] == '%' && next[1] == 'p') {
      name.add(self.pid);
      next++;
    } else {
      name.add(next, 1);
    }
  }
}

i64 create_output() {
  for (u64 attempt = 0;; attempt++) {
    name_output(attempt);
    const i64 file = sys(__NR_open, process().output, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file != -EEXIST || length_of(process().output) + 1 == abi::kMaxPath) return file;
  }
}

}  // namespace

void open_ledger(const abi::Ledger* inherited, u32 outer_pid) {
  Process& self = process();
  const u64 address = kHeaderAddress + kGranule + (word(inherited) == kHeaderAddress + kGranule ? kLedgerSize : 0);
  const u32 granule = map_new(abi::Ledger::kGranules, address);
  abi::Ledger& ledger = *at<abi::Ledger>(address);
  self.ledger = &ledger;
  ledger.pid = self.pid;
  ledger.outer_pid = outer_pid;
  ledger.instance_count = 1;
  ledger.text_size = 1;
  if (inherited != nullptr) {
    ledger.instance_count = inherited->instance_count;
    ledger.text_size = inherited->text_size;
    ledger.command = inherited->command;
    ledger.command_size = inherited->command_size;
    memcpy(ledger.instances, inherited->instances, ledger.instance_count * sizeof(abi::Instance));
    memcpy(ledger.text, inherited->text, ledger.text_size);
    sys(__NR_munmap, inherited, kLedgerSize);
  }
  if (granule == 0) {
    __atomic_fetch_add(&self.region->lost_processes, 1, __ATOMIC_RELAXED);
    return;
  }
  ledger.previous = self.region->last_ledger;
  while (!__atomic_compare_exchange_n(&self.region->last_ledger, &ledger.previous, granule, false, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
}

void open_recorders_region(i64 file, u32 outer_pid) {
  map_header(file);
  process().limits = process().region->limits;
  open_ledger(nullptr, outer_pid);
}

void open_raw_profile(const abi::Ledger* inherited) {
  Process& self = process();
  const abi::Region header{.capacity = 1, .limits = abi::kDefaultLimits};
  const i64 file = create_output();
  FileStatus status{};
  const bool is_usable = file >= 0 && has_room_for(kGranule, 16 * kGranule) && sys(__NR_fstat, file, &status) == 0 &&
                         sys(__NR_write, file, &header, sizeof header) == sizeof header;
  map_header(is_usable ? file : -1);
  if (file >= 0) sys(__NR_close, file);
  if (self.is_private) {
    if (file >= 0) sys(__NR_unlink, self.output);
    tell_user("this run's counts are not kept; set TALLY_OUTPUT to a place with room, not ", self.output);
  }
  self.output_inode = status.inode;
  self.limits = header.limits;
  open_ledger(inherited, 0);
}

u32 store_in_region(const u8* bytes, u32 size) {
  const u32 count = granules_for(size);
  const u32 first = take_granules(count);
  const u64 address = map_granules(first, count, 0);
  if (address == 0) {
    note_loss();
    return 0;
  }
  memcpy(at<void>(address), bytes, size);
  sys(__NR_munmap, address, count * kGranule);
  return first;
}

u32 add_text(const char* text, u32 size) {
  abi::Ledger& ledger = *process().ledger;
  if (size >= abi::Ledger::kTextSize - ledger.text_size) return 0;
  const u32 index = ledger.text_size;
  memcpy(ledger.text + index, text, size);
  publish(ledger.text_size, index + size + 1);
  return index;
}

void map_into_window(Thread& thread, u32 offset, u32 size) {
  const u32 count = granules_for(size);
  const u32 first = map_new(count, word(&thread) + offset);
  abi::Arena& arena = thread.arena();
  if (first == 0 || arena.extent_count == abi::Arena::kMaxExtents) return note_loss();
  arena.extents[arena.extent_count] = {static_cast<u16>(offset / kGranule), static_cast<u16>(count), first};
  publish(arena.extent_count, arena.extent_count + 1);
}

namespace {

// Maps each run of granules in [first, end) for which `is_missing` holds.
template <typename IsMissing>
void map_runs(Thread& thread, u32 first, u32 end, const IsMissing& is_missing) {
  for (u32 granule = first; granule < end; granule++) {
    const u32 start = granule;
    while (granule < end && is_missing(granule)) granule++;
    if (granule > start) map_into_window(thread, start * kGranule, (granule - start) * kGranule);
  }
}

}  // namespace

void bind_arena(Thread& thread) {
  Process& self = process();
  self.is_wanted[TALLY_ARENA / kGranule] = true;
  map_runs(thread, 0, Process::kAreaGranules, [&](u32 granule) { return self.is_wanted[granule]; });
  // The first heap is the rest of the arena's own granule.
  thread.heap_end = align_up(TALLY_ARENA + sizeof(abi::Arena), TALLY_SLOT_SIZE);
  thread.heap_mapped_end = TALLY_ARENA + kGranule;
  thread.nodes_mapped_end = TALLY_NODES;
  if (self.limits.is_tracing != 0) map_into_window(thread, TALLY_RING, TALLY_RING_SIZE);

  abi::Arena& arena = thread.arena();
  arena.is_idle = 1;
  if (arena.extent_count == 0 || arena.extents[0].first != TALLY_ARENA / kGranule) return;
  arena.previous = self.ledger->last_arena;
  publish(self.ledger->last_arena, arena.extents[0].region_granule);
}

void want_in_all_windows(u32 begin, u32 end) {
  Process& self = process();
  for (Thread* thread = self.threads; thread != nullptr; thread = thread->next) {
    map_runs(*thread, begin / kGranule, granules_for(end), [&](u32 granule) { return !self.is_wanted[granule]; });
  }
  for (u32 granule = begin / kGranule; granule < granules_for(end); granule++) self.is_wanted[granule] = true;
}

u32 allocate(Thread& thread, u32 size) {
  size = align_up(size, TALLY_SLOT_SIZE);
  if (size > thread.heap_mapped_end - thread.heap_end) {
    const u32 start = thread.heap_mapped_end < TALLY_HEAP ? TALLY_HEAP : thread.heap_mapped_end;
    const u64 growth = align_up(u64{size} + (start - TALLY_HEAP) / 2 + 2 * kGranule, kGranule);
    if (start + growth > TALLY_RING) {
      note_loss();
      return 0;
    }
    map_into_window(thread, start, growth);
    if (start == TALLY_HEAP) thread.heap_end = start;
    thread.heap_mapped_end = start + growth;
  }
  thread.heap_end += size;
  return thread.heap_end - size;
}

}  // namespace tally::runtime
