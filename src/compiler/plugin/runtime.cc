// The code that runs inside a counted program. It is compiled to bitcode, and the plugin links it into each translation
// unit, so that the program needs no library. Everything is inline: the linker keeps one copy for each program or
// shared library, and the copies know nothing of each other.
//
// It makes its own system calls. That leaves errno alone, and cannot run a `write` or `open` that the program defines.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>
#include <climits>
#include <cstdlib>

#include "compiler/ir/record.h"

extern "C" [[gnu::weak, gnu::visibility("hidden")]] const Elf64_Ehdr __ehdr_start;

// Objects from several releases may be linked together, so this name changes whenever a layout does.
namespace tally::counting_v1 {

template <typename A = long, typename B = long, typename C = long, typename D = long, typename E = long>
inline long system_call(long number, A a = 0, B b = 0, C c = 0, D d = 0, E e = 0, long f = 0) {
  register long r10 asm("r10") = (long)d;
  register long r8 asm("r8") = (long)e;
  register long r9 asm("r9") = f;
  asm volatile("syscall"
               : "+a"(number)
               : "D"((long)a), "S"((long)b), "d"((long)c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

// Cut off at its capacity, which no path that the kernel accepts reaches.
struct Text {
  char bytes[PATH_MAX + 1];
  u32 size;

  void add(char c) {
    if (size < PATH_MAX) bytes[size++] = c;
    bytes[size] = 0;
  }
  [[gnu::noinline]] void add(const char* text) {
    while (*text != 0) add(*text++);
  }
  [[gnu::noinline]] void add_number(u64 number) {
    if (number >= 10) add_number(number / 10);
    add(static_cast<char>('0' + number % 10));
  }
  void filled(long result) { bytes[size = result > 0 ? result : 0] = 0; }
  void read_link(const char* link) { filled(system_call(SYS_readlink, link, bytes, PATH_MAX)); }
};

struct State {
  Text folder;   // where the process was when this file was loaded
  Text pattern;  // $TALLY_OUTPUT
  Text own_path;
  Text command;
  Text scratch;  // a thread's stack may be small
  u64 run;
  bool is_program;
  bool has_complained;
  ir::Registration* units;
  u8 zeros[ir::kPageSize];
};

inline State state;

// The kernel clears this page in every child, and only start_child() undoes that.
struct alignas(ir::kPageSize) Lineage {
  bool owns_counters;
};
extern "C" {
[[gnu::used]] inline Lineage __tally_lineage_v1;
}

inline void find_own_path() {
  const Elf64_Ehdr* header = &__ehdr_start;
  Dl_info info;
  state.is_program = (header != nullptr && reinterpret_cast<u64>(header) + header->e_phoff == getauxval(AT_PHDR)) ||
                     dladdr(&state, &info) == 0;
  if (state.is_program) return state.own_path.read_link("/proc/self/exe");
  const long file = system_call(SYS_open, info.dli_fname, O_PATH | O_CLOEXEC);
  state.scratch.size = 0;
  state.scratch.add("/proc/self/fd/");
  state.scratch.add_number(file);
  state.own_path.read_link(state.scratch.bytes);
  system_call(SYS_close, file);
  if (state.own_path.size == 0) state.own_path.add(info.dli_fname);
}

inline void choose_pattern() {
  const char* setting = getauxval(AT_SECURE) != 0 ? nullptr : getenv("TALLY_OUTPUT");
  if (setting != nullptr && *setting != 0) return state.pattern.add(setting);
  state.scratch.read_link("/proc/self/exe");
  const char* name = state.scratch.bytes + state.scratch.size;
  while (name > state.scratch.bytes && name[-1] != '/') --name;
  state.pattern.add(*name != 0 ? name : "profile");
  state.pattern.add(".%p.tally");
}

inline void learn_about_process() {
  find_own_path();
  choose_pattern();
  state.folder.filled(system_call(SYS_getcwd, state.folder.bytes, PATH_MAX) - 1);
  const long file = system_call(SYS_open, "/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  state.command.filled(system_call(SYS_read, file, state.command.bytes, PATH_MAX));
  system_call(SYS_close, file);
  // Every library sees the same random bytes. Each half is a secret of libc's, and their sum gives neither away.
  u64 halves[2];
  __builtin_memcpy(halves, reinterpret_cast<const void*>(getauxval(AT_RANDOM)), sizeof halves);
  state.run = halves[0] + halves[1];
}

inline void add_output_path(Text& text) {
  if (state.pattern.bytes[0] != '/' && state.folder.size > 0) {
    text.add(state.folder.bytes);
    text.add('/');
  }
  for (const char* next = state.pattern.bytes; *next != 0; ++next) {
    if (next[0] == '%' && next[1] == 'p') {
      text.add_number(system_call(SYS_getpid));
      ++next;
    } else {
      text.add(*next);
    }
  }
}

inline void complain(const char* cause) {
  if (state.has_complained) return;
  state.has_complained = true;
  Text& message = state.scratch;
  message.size = 0;
  message.add("tally: counts are lost: ");
  add_output_path(message);
  message.add(cause);
  message.add("; set TALLY_OUTPUT to another path\n");
  system_call(SYS_write, 2, message.bytes, message.size);
}

// Appends a record with the counts so far, and moves the counters into it. Returns the cause of a failure.
inline const char* append_record(long file, const ir::Registration& unit) {
  struct stat status;
  if (system_call(SYS_fstat, file, &status) != 0 || !S_ISREG(status.st_mode)) return " is not a regular file";
  u64 magic = 0;
  if (system_call(SYS_pread64, file, &magic, sizeof magic) != 0 && magic != ir::kRecordMagic) {
    return " holds something else";
  }
  ir::RecordHeader header{ir::kRecordMagic,   state.run,           unit.description_hash, unit.description_size,
                          unit.counter_count, state.own_path.size, state.command.size,    state.is_program};
  const u64 described = sizeof header + header.path_size + header.command_size + header.description_size;
  const u64 size = ir::counters_size(unit.counter_count);
  const iovec parts[] = {{&header, sizeof header},
                         {state.own_path.bytes, header.path_size},
                         {state.command.bytes, header.command_size},
                         {const_cast<u8*>(unit.description), header.description_size},
                         {state.zeros, ir::counters_offset(header) - described},
                         {unit.counters, size}};
  // One write, so that the records of processes that share the file do not mix.
  const u64 written = system_call(SYS_writev, file, parts, sizeof parts / sizeof *parts);
  if (written != ir::counters_offset(header) + size) return " could not be written in full";
  const long offset = system_call(SYS_lseek, file, 0, SEEK_CUR) - size;
  const long mapped =
      system_call(SYS_mmap, unit.counters, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, offset);
  return mapped < 0 ? " cannot be mapped into memory" : nullptr;
}

[[gnu::noinline]] inline void attach(const ir::Registration& unit) {
  state.scratch.size = 0;
  add_output_path(state.scratch);
  const long file =
      system_call(SYS_open, state.scratch.bytes, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666);
  if (file < 0) return complain(file == -ENOENT ? " is in a folder that does not exist" : " cannot be opened");
  if (const char* cause = append_record(file, unit)) complain(cause);
  system_call(SYS_close, file);
}

// What the parent did is in the parent's records, so the child starts from zero in records of its own.
inline void start_child() {
  __tally_lineage_v1.owns_counters = true;
  for (const ir::Registration* unit = state.units; unit != nullptr; unit = unit->next) {
    system_call(SYS_mmap, unit->counters, ir::counters_size(unit->counter_count), PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
    attach(*unit);
  }
}

// `lost` may have been marked by code that ran before this.
extern "C" [[gnu::used, gnu::noinline]] inline void __tally_watch_children_v1(u64* lost) {
  if (!__tally_lineage_v1.owns_counters)
    system_call(SYS_madvise, &__tally_lineage_v1, sizeof(Lineage), MADV_WIPEONFORK);
  __tally_lineage_v1.owns_counters = true;
  *lost &= ~ir::kSharedWithChild;
}

// The dynamic loader runs one initialiser at a time, so this needs no lock.
extern "C" [[gnu::used, gnu::noinline]] inline void __tally_register_v1(ir::Registration* unit) {
  if (state.units == nullptr) {
    learn_about_process();
    pthread_atfork(nullptr, nullptr, start_child);
  }
  unit->next = state.units;
  state.units = unit;
  attach(*unit);
}

// `lost` is followed by the unit's table, whose size is a power of two. A thread takes a free slot for good.
extern "C" [[gnu::used, gnu::noinline]] inline void __tally_call_v1(u64* lost, u64 slots, u64 site,
                                                                    const void* target) {
  constexpr u64 kMaxProbes = 128;
  constexpr u64 kGoldenRatio = 0x9e3779b97f4a7c15;
  const auto address = reinterpret_cast<u64>(target);
  const u64 key = site << ir::kAddressBits | address;
  const bool fits = site < ir::kMaxCallSites && address >> ir::kAddressBits == 0;
  u64* count = lost;
  for (u64 probe = 0; fits && probe < kMaxProbes && count == lost; ++probe) {
    ir::CallSlot& slot = reinterpret_cast<ir::CallSlot*>(lost + 1)[((key * kGoldenRatio >> 40) + probe) & (slots - 1)];
    u64 held = __atomic_load_n(&slot.key, __ATOMIC_RELAXED);
    if (held == 0 && __atomic_compare_exchange_n(&slot.key, &held, key, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      held = key;
    if (held == key) count = &slot.count;
  }
  __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
}

}  // namespace tally::counting_v1
