// The code that runs inside a counted program. It is compiled to bitcode, and the plugin links it into each translation
// unit, so that the program needs no library. Everything is inline: the linker keeps one copy for each program or
// shared library, and the copies know nothing of each other.
//
// It makes its own system calls. That leaves errno alone, and cannot run a `write` or `open` that the program defines.
#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstddef>
#include <cstdlib>

#include "compiler/ir/record.h"

extern "C" [[gnu::weak, gnu::visibility("hidden")]] const Elf64_Ehdr __ehdr_start;
#pragma weak on_exit  // musl has none, and a static link does not take it in

// Objects from several releases of tally may be linked together, so this name changes whenever a data layout does.
namespace tally::counting_v2 {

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

// A string that needs no heap. Text beyond PATH_MAX is dropped, and the kernel accepts no longer path.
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
  Text scratch;  // not on the stack, which may be small in a thread
  u64 run;
  long process;  // the id of the one that owns the counters
  bool is_program;
  bool has_complained;
  ir::Registration* units;
  u8 zeros[ir::kPageSize];
};

inline State state;

// The kernel clears this page in every forked child (MADV_WIPEONFORK), and start_child() sets it again. Counted code
// that finds it clear is therefore in a child that no fork handler has seen.
struct alignas(ir::kPageSize) ForkMarker {
  bool owns_counters;
};
extern "C" {
[[gnu::used]] inline ForkMarker __tally_fork_marker_v2;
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

// The caller of a set-id program chooses its environment and its folder, and must not choose what it writes to.
inline bool is_set_id() { return getauxval(AT_SECURE) != 0; }

inline const char* variable(const char* name) { return is_set_id() ? nullptr : getenv(name); }

inline void choose_pattern() {
  const char* setting = variable("TALLY_OUTPUT");
  if (setting != nullptr && *setting != 0) return state.pattern.add(setting);
  state.scratch.read_link("/proc/self/exe");
  const char* name = state.scratch.bytes + state.scratch.size;
  while (name > state.scratch.bytes && name[-1] != '/') --name;
  state.pattern.add(*name != 0 ? name : "profile");
  state.pattern.add(".%p.tally");
}

inline void read_file(const char* path, Text& text, long folder = AT_FDCWD) {
  const long file = system_call(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);
  text.filled(system_call(SYS_read, file, text.bytes, PATH_MAX));
  system_call(SYS_close, file);
}

// Arguments may hold passwords, so by default only the program's name is kept.
inline void read_command() {
  read_file("/proc/self/cmdline", state.command);
  const char* keep = variable("TALLY_KEEP_ARGUMENTS");
  if (keep != nullptr && keep[0] == '1' && keep[1] == 0) return;
  u32 size = 0;
  while (state.command.bytes[size] != 0) ++size;
  state.command.size = size == 0 ? 0 : size + 1;
}

inline void learn_about_process() {
  state.process = system_call(SYS_getpid);
  find_own_path();
  choose_pattern();
  state.folder.filled(system_call(SYS_getcwd, state.folder.bytes, PATH_MAX) - 1);
  read_command();
  // All libraries of a process must agree on the run's id, so it comes from the kernel's 16 random bytes. libc keeps
  // each half as a secret, and their sum reveals neither.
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

// A write to a closed pipe, or past the limit on the size of files, raises a signal that would kill the program.
[[gnu::noinline]] inline long write_without_signal(long file, const iovec* parts, u64 count) {
  const u64 blocked = 1UL << (SIGPIPE - 1) | 1UL << (SIGXFSZ - 1);
  u64 old_mask = 0;
  system_call(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &old_mask, sizeof blocked);
  const long result = system_call(SYS_writev, file, parts, count);
  if (result == -EPIPE || result == -EFBIG) {
    const u64 raised = 1UL << ((result == -EPIPE ? SIGPIPE : SIGXFSZ) - 1);
    const timespec at_once{};
    system_call(SYS_rt_sigtimedwait, &raised, 0, &at_once, sizeof raised);
  }
  system_call(SYS_rt_sigprocmask, SIG_SETMASK, &old_mask, 0, sizeof old_mask);
  return result;
}

inline void complain(const char* cause) {
  if (state.has_complained) return;
  state.has_complained = true;
  Text& message = state.scratch;
  message.size = 0;
  message.add("tally: counts are lost: ");
  add_output_path(message);
  message.add(cause);
  message.add(is_set_id() ? "\n" : "; set TALLY_OUTPUT to another path\n");
  const iovec line{message.bytes, message.size};
  write_without_signal(2, &line, 1);
}

inline void lock_byte(long file, short type, i64 byte) {
  const flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  while (system_call(SYS_fcntl, file, F_OFD_SETLKW, &lock) == -EINTR) {
  }
}

// Btrfs needs new space each time that a page changes, and on a full disk the increment would raise SIGBUS.
inline void turn_off_copy_on_write(long empty_file) {
  int flags = 0;
  if (system_call(SYS_ioctl, empty_file, FS_IOC_GETFLAGS, &flags) != 0) return;
  flags |= FS_NOCOW_FL;
  system_call(SYS_ioctl, empty_file, FS_IOC_SETFLAGS, &flags);
}

// Takes back a record that failed, so that those before it stay readable. The mark needs no new space.
inline void mark_lost_record(long file, u64 old_size) {
  system_call(SYS_ftruncate, file, old_size);
  if (old_size == 0) return;
  u16 yes = 1;
  const iovec mark{&yes, sizeof yes};
  system_call(SYS_fcntl, file, F_SETFL, 0);
  system_call(SYS_lseek, file, offsetof(ir::RecordHeader, lacks_records), SEEK_SET);
  write_without_signal(file, &mark, 1);
}

// Appends a record with the counts so far, and maps the counters onto it. Returns the cause of a failure.
inline const char* append_record(long file, const ir::Registration& unit) {
  struct stat status;
  if (system_call(SYS_fstat, file, &status) != 0 || !S_ISREG(status.st_mode)) return " is not a regular file";
  if (is_set_id() && (status.st_uid != system_call(SYS_geteuid) || status.st_nlink != 1)) return " is another's file";
  u64 magic = 0;
  if (system_call(SYS_pread64, file, &magic, sizeof magic) == 0) {
    turn_off_copy_on_write(file);
  } else if (magic != ir::kRecordMagic && magic != ir::kRecordMagicOfVersion1) {
    return " holds something else";
  }
  ir::RecordHeader header{ir::kRecordMagic,
                          state.run,
                          unit.description_hash,
                          unit.description_size,
                          unit.counter_count,
                          state.own_path.size,
                          state.command.size,
                          state.is_program,
                          0,
                          static_cast<u32>(state.process)};
  const u64 described = sizeof header + header.path_size + header.command_size + header.description_size;
  const u64 size = ir::counters_size(unit.counter_count);
  const iovec parts[] = {{&header, sizeof header},
                         {state.own_path.bytes, header.path_size},
                         {state.command.bytes, header.command_size},
                         {const_cast<u8*>(unit.description), header.description_size},
                         {state.zeros, ir::counters_offset(header) - described},
                         {unit.counters, size}};
  // Writing every page now reserves its space, so a disk that fills up later does no harm.
  const u64 written = write_without_signal(file, parts, sizeof parts / sizeof *parts);
  const long offset = system_call(SYS_lseek, file, 0, SEEK_CUR) - size;
  const char* cause = nullptr;
  if (written != ir::counters_offset(header) + size) {
    cause = " has no room to grow";
  } else if (system_call(SYS_mmap, unit.counters, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, offset) <
             0) {
    cause = " cannot be mapped into memory";
  }
  if (cause != nullptr) mark_lost_record(file, status.st_size);
  return cause;
}

[[gnu::noinline]] inline void attach(const ir::Registration& unit) {
  state.scratch.size = 0;
  add_output_path(state.scratch);
  const int flags = O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | (is_set_id() ? O_NOFOLLOW : 0);
  const long file = system_call(SYS_open, state.scratch.bytes, flags, 0600);
  if (file < 0) return complain(file == -ENOENT ? " is in a folder that does not exist" : " cannot be opened");
  lock_byte(file, F_RDLCK, ir::kInUseLockByte);
  lock_byte(file, F_WRLCK, ir::kAppendLockByte);
  const char* cause = append_record(file, unit);
  lock_byte(file, F_UNLCK, ir::kAppendLockByte);
  system_call(SYS_close, file);  // before complaining: if stderr was closed, this is descriptor 2
  if (cause != nullptr) complain(cause);
}

// `text` is /proc/PID/task/TID/stat, whose fields after the name are the state, five numbers and the flags.
inline bool is_running(const Text& text) {
  const char* field = text.bytes + text.size;
  while (field > text.bytes && field[-1] != ')') --field;
  if (text.size == 0 || field[1] != 'R') return false;
  for (int spaces = 0; *field != 0 && spaces < 7; ++field) spaces += *field == ' ' ? 1 : 0;
  u64 flags = 0;
  for (; *field >= '0'; ++field) flags = flags * 10 + (*field - '0');
  constexpr u64 kIsExiting = 4;  // the kernel's PF_EXITING, as in a thread that has just been joined
  return (flags & kIsExiting) == 0;
}

// A thread that sleeps is in a call, where its counts are exact. One that runs is stopped at any instruction.
inline bool other_threads_are_running() {
  const long folder = system_call(SYS_open, "/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  int running = 0;
  alignas(dirent64) char entries[512];
  while (const long size = system_call(SYS_getdents64, folder, entries, sizeof entries)) {
    if (size < 0) break;
    for (const char* next = entries; next < entries + size; next += reinterpret_cast<const dirent64*>(next)->d_reclen) {
      if (next[offsetof(dirent64, d_name)] == '.') continue;
      state.scratch.size = 0;
      state.scratch.add(next + offsetof(dirent64, d_name));
      state.scratch.add("/stat");
      read_file(state.scratch.bytes, state.scratch, folder);
      running += is_running(state.scratch) ? 1 : 0;
    }
  }
  system_call(SYS_close, folder);
  return running > 1;
}

[[gnu::noinline]] inline void record_ending(u64 ending) {
  if (system_call(SYS_getpid) != state.process) return;  // a child of vfork or clone, which shares these counters
  if ((ending & ir::kProcessEnded) != 0 && other_threads_are_running()) ending |= ir::kThreadsWereRunning;
  for (const ir::Registration* unit = state.units; unit != nullptr; unit = unit->next) {
    unit->counters[unit->counter_count - 1] = ending;
  }
}

// The plugin calls these around _exit and exec, which run no exit handlers.
extern "C" [[gnu::used, gnu::noinline]] inline void __tally_exit_v2(int status) {
  record_ending(ir::kProcessEnded | ir::kHasExitStatus | (status & ir::kExitStatusMask));
}
extern "C" [[gnu::used, gnu::noinline]] inline void __tally_exec_v2() { record_ending(ir::kProcessEnded); }
extern "C" [[gnu::used, gnu::noinline]] inline void __tally_exec_failed_v2() { record_ending(0); }

// Only on_exit tells the status, and only the program can use it: dlclose would not remove a library's handler.
inline void watch_for_ending() {
  if (state.is_program && on_exit != nullptr) {
    on_exit([](int status, void*) { __tally_exit_v2(status); }, nullptr);
  } else {
    atexit([] { record_ending(state.is_program ? ir::kProcessEnded : ir::kLibraryUnloaded); });
  }
}

// What the parent did is in the parent's records, so the child starts from zero in records of its own.
inline void start_child() {
  __tally_fork_marker_v2.owns_counters = true;
  state.process = system_call(SYS_getpid);
  for (const ir::Registration* unit = state.units; unit != nullptr; unit = unit->next) {
    system_call(SYS_mmap, unit->counters, ir::counters_size(unit->counter_count), PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
    attach(*unit);
  }
}

// Counted code that ran before this initialiser found the marker clear, and set kSharedWithChild by mistake.
extern "C" [[gnu::used, gnu::noinline]] inline void __tally_watch_children_v2(u64* lost) {
  if (!__tally_fork_marker_v2.owns_counters)
    system_call(SYS_madvise, &__tally_fork_marker_v2, sizeof(ForkMarker), MADV_WIPEONFORK);
  __tally_fork_marker_v2.owns_counters = true;
  *lost &= ~ir::kSharedWithChild;
}

// The dynamic loader runs one initialiser at a time, so this needs no lock.
extern "C" [[gnu::used, gnu::noinline]] inline void __tally_register_v2(ir::Registration* unit) {
  if (state.units == nullptr) {
    learn_about_process();
    pthread_atfork(nullptr, nullptr, start_child);
    watch_for_ending();
  }
  unit->next = state.units;
  state.units = unit;
  attach(*unit);
}

// Counts one indirect call in the unit's hash table, which follows `lost` and whose size is a power of two. A slot
// never changes its key once it has one, so no lock is needed.
extern "C" [[gnu::used, gnu::noinline]] inline void __tally_call_v2(u64* lost, u64 slots, u64 site,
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

}  // namespace tally::counting_v2
