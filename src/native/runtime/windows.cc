// Windows are not reserved, which would break programs that limit their address space. They lie below the Process,
// where the kernel puts nothing unasked. A sanitizer may have claimed that range; then the kernel chooses.
#include "native/runtime/windows.h"

#include <asm/prctl.h>
#include <linux/errno.h>
#include <linux/mman.h>
#include <linux/resource.h>

#include "native/runtime/counter_file.h"

namespace tally::runtime {
namespace {

// Below this lie the sanitizers' shadow memory, Go's heap and programs at fixed addresses.
constexpr u64 kLowestWindow = u64{1} << 45;
// vm.max_map_count is 65,530 by default. Past this many, a window's areas become one mapping, gaps and all.
constexpr u32 kMappingsBeforeJoining = 4096;

struct Hooks {
  u8 before[256];
  u8 after[256];
};

constexpr Hooks hooks(bool watches_files) {
  constexpr u64 kKnownSyscalls = 512;
  Hooks table{};
  for (u64 number = 0; number < kKnownSyscalls; number++) {
    if (abi::is_always_hooked_before(number) || (watches_files && abi::takes_watched_descriptor(number))) {
      table.before[number % 256] = 1;
    }
    if (abi::is_hooked_after(number)) table.after[number % 256] = 1;
  }
  return table;
}

i64 reserve_addresses(u64 address, u64 size) {
  return sys(__NR_mmap, address, size, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != 0 ? MAP_FIXED_NOREPLACE : 0), -1, 0);
}

// The kernel looks for other mappings before it looks at any limit, so every other error means that there are none.
bool is_taken(u64 address, u64 size) {
  const i64 result = reserve_addresses(address, size);
  if (result >= 0) sys(__NR_munmap, result, size);
  return result == -EEXIST;
}

// 0 if there is none.
u64 choose_base() {
  Process& self = process();
  // The program itself can lie across two places.
  constexpr int kTries = 3;
  for (int i = 0; i < kTries && self.next_window > kLowestWindow; i++) {
    self.next_window -= TALLY_WINDOW;
    if (!is_taken(self.next_window, TALLY_WINDOW)) return self.next_window;
  }
  return greatest<i64>(reserve_addresses(0, TALLY_WINDOW), 0);
}

bool is_reserved(const Window& window) { return window.base > TALLY_PROCESS; }

bool add_extent(Window& window, u32 offset, u32 size) {
  const u32 first = map_new(pages_for(size), window.base + offset);
  if (first == abi::kNone) return false;
  const abi::Extent extent{window.number, static_cast<u32>(offset / kPage), pages_for(size), first};
  if (first != 0 && append(process().extents, process().record->extents, &extent, sizeof extent) == nullptr)
    note_loss();
  return true;
}

bool should_join_areas() {
  rlimit64 limit{};
  return process().extents.size / sizeof(abi::Extent) > kMappingsBeforeJoining && process().is_recorded &&
         sys(__NR_prlimit64, 0, RLIMIT_AS, 0, &limit) == 0 && limit.rlim_cur == RLIM64_INFINITY;
}

bool map_areas(Window& window) {
  const bool joins = should_join_areas();
  abi::Range run{0, TALLY_PROGRAM_AREA};
  for (const Area& area : process().areas) {
    const bool is_joined = joins && run.begin >= TALLY_LIBRARIES;
    if (area.begin != run.end && !is_joined) {
      if (!add_extent(window, run.begin, run.end - run.begin)) return false;
      run.begin = area.begin;
    }
    run.end = area.end;
  }
  window.mapped_span[0] = run.begin;
  window.mapped_span[1] = run.end;
  return add_extent(window, run.begin, run.end - run.begin);
}

}  // namespace

void set_hooks(abi::Window& header) {
  static constexpr Hooks kHooks[] = {hooks(false), hooks(true)};
  const Hooks& table = kHooks[process().watches_files ? 1 : 0];
  memcpy(header.hooks_before, table.before, sizeof table.before);
  memcpy(header.hooks_after, table.after, sizeof table.after);
  if (!process().settings.is_timing()) return;
  memset(header.hooks_before, 1, sizeof header.hooks_before);
  memset(header.hooks_after, 1, sizeof header.hooks_after);
}

Window* make_window() {
  Process& self = process();
  Window* window = self.spare_windows;
  if (window != nullptr) {
    self.spare_windows = window->next;
    memset(window->calls, 0, sizeof window->calls);
  } else {
    window = static_cast<Window*>(allocate_private(sizeof(Window)));
  }
  if (window == nullptr) return nullptr;
  window->base = choose_base();
  window->number = self.window_count++;
  window->tree = window->root = window->overflow = window->user = 0;
  window->heap_end = TALLY_FIRST_HEAP;
  window->heap_mapped_end = TALLY_PROGRAM_AREA;
  window->nodes_mapped_end = TALLY_NODES;
  window->accounts_mapped_end = TALLY_ACCOUNTS;
  window->account_buckets = nullptr;
  window->next = self.windows;
  publish(self.windows, window);
  if (window->base == 0 || !map_areas(*window) ||
      (self.settings.is_tracing && !add_extent(*window, TALLY_RING, TALLY_RING_SIZE)) ||
      (self.settings.simulates() && !map_anonymous(window->base + TALLY_MODEL, TALLY_RING - TALLY_MODEL))) {
    drop_window(*window);
    return nullptr;
  }
  abi::Window& header = window->header();
  header.syscall = abi::kNotRunning;
  set_hooks(header);
  publish(header.magic, abi::Window::kMagic);
  return window;
}

void give_window(Thread& thread, Window& window) {
  thread.window = &window;
  abi::Window& header = window.header();
  header.thread = word(&thread);
  header.stack = thread.stack_top;
  header.tid = thread.tid;
  header.thread_number = thread.number;
}

void point_gs_at(const Window& window) {
  if (!process().can_read_bases) {
    if (sys(__NR_arch_prctl, ARCH_SET_GS, window.base) != 0) die("this system does not let programs set GS");
    return;
  }
  asm volatile("wrgsbase %0" : : "r"(window.base) : "memory");
}

abi::Window* window_at_gs(u64* base) {
  u64 address = 0;
  if (process().can_read_bases) {
    asm volatile("rdgsbase %0" : "=r"(address));
  } else {
    raw_syscall(__NR_arch_prctl, ARCH_GET_GS, word(&address), 0, 0, 0, 0);
  }
  if (base != nullptr) *base = address;
  const bool is_in_usual_place =
      address >= process().next_window && address < TALLY_PROCESS && address % TALLY_WINDOW == 0;
  const bool is_window = is_in_usual_place || (address > TALLY_PROCESS && is_runtime_memory(address));
  return is_window ? at<abi::Window>(address + TALLY_WINDOW_HEADER) : nullptr;
}

void drop_window(Window& window) {
  Process& self = process();
  Window** link = &self.windows;
  while (*link != &window) link = &(*link)->next;
  *link = window.next;
  if (self.file.cursor - window.base < TALLY_WINDOW) {
    self.file.cursor = word(self.file.header);
    self.file.cursor_page = 0;
  }
  if (window.base != 0) sys(__NR_munmap, window.base, TALLY_WINDOW);
  window.next = self.spare_windows;
  self.spare_windows = &window;
}

bool map_into_window(Window& window, u32 offset, u32 size) {
  return (is_reserved(window) || !is_taken(window.base + offset, size)) && add_extent(window, offset, size);
}

bool map_area_everywhere(const Area& area) {
  for (Window* window = process().windows; window != nullptr; window = window->next) {
    const u32 begin =
        area.begin - window->mapped_span[0] < window->mapped_span[1] - window->mapped_span[0] ? area.end : area.begin;
    if (begin < area.end && !map_into_window(*window, begin, area.end - begin)) return false;
  }
  return true;
}

bool reserve_heap(Window& window, u32 size) {
  if (size <= window.heap_mapped_end - window.heap_end) return true;
  const u32 start = greatest<u32>(window.heap_mapped_end, TALLY_HEAP);
  const u64 growth = align_up(u64{size} + (start - TALLY_HEAP) / 2 + 32 * kPage, kPage);
  if (start + growth > TALLY_MODEL || !map_into_window(window, start, growth)) return false;
  if (start == TALLY_HEAP) window.heap_end = start;
  window.heap_mapped_end = start + growth;
  return true;
}

u32 allocate(Window& window, u32 size) {
  size = align_up(size, TALLY_SLOT_SIZE);
  if (!reserve_heap(window, size)) {
    note_loss();
    return 0;
  }
  window.heap_end += size;
  return window.heap_end - size;
}

void hook_descriptor_calls() {
  if (process().watches_files) return;
  process().watches_files = true;
  for (Window* window = process().windows; window != nullptr; window = window->next) set_hooks(window->header());
}

bool is_runtime_memory(u64 address) {
  const Process& self = process();
  if (address >= TALLY_PROCESS && address < greatest(self.shared_end, self.memory.mapped_end)) return true;
  for (const Window* window = acquire(self.windows); window != nullptr; window = window->next) {
    if (address - window->base < TALLY_WINDOW) return true;
  }
  return false;
}

}  // namespace tally::runtime
