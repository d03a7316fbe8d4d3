// The runtime does what the kernel would do with the path, down to the lines of scripts, and sends the program and its
// loader to the recorder. It gets them back rewritten, as open descriptors, along with a counter file. So the process
// needs no way into the cache: it may have become another user, or changed its root. If any step fails, the program's
// own system call runs as it is, and gives the error that the program expects.
#include "native/runtime/exec.h"

#include <elf.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>

#include "native/runtime/actions.h"
#include "native/runtime/connection.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/initial_stack.h"
#include "native/runtime/sandbox.h"
#include "native/runtime/stepping.h"
#include "native/runtime/threads.h"

namespace tally::runtime {
namespace {

struct ExecCall {
  i64 folder = AT_FDCWD;
  const char* path = nullptr;
  const char* const* arguments = nullptr;
  const char* const* environment = nullptr;
  u64 flags = 0;
  u32 wishes = 0;
};

enum class Found : u8 { program, unreadable, other };

Found open_executable(i64 folder, const char* path, File& file) {
  constexpr int kExecute = 1;
  i64 allowed = sys(__NR_faccessat2, folder, path, kExecute, AT_EACCESS | AT_EMPTY_PATH);
  if (allowed == -ENOSYS || allowed == -EPERM)
    allowed = path[0] != '\0' ? sys(__NR_faccessat, folder, path, kExecute) : 0;
  FileStatus status{};
  if (allowed != 0 || sys(__NR_newfstatat, folder, path, &status, AT_EMPTY_PATH) != 0 ||
      (status.mode & FileStatus::kTypeMask) != FileStatus::kRegular) {
    return Found::other;
  }
  char link[32];
  TextBuilder(link).add("/proc/self/fd/").add(folder);
  file.reset(sys(__NR_openat, folder, path[0] != '\0' ? path : link, O_RDONLY | O_CLOEXEC));
  return file ? Found::program : Found::unreadable;
}

// The program that the kernel would run for a path, with the words that scripts put before the arguments.
class ExecTarget {
 public:
  Found open(i64 folder, const char* path, Files& files) {
    for (;; scripts_++) {
      if (const Found found = open_executable(folder, path, files.of[0]); found != Found::program) return found;
      abi::Shebang& line = lines_[scripts_];
      line = {};
      sys(__NR_pread64, files.of[0].number(), line.line, abi::Shebang::kSize, 0);
      if (after_prefix(line.line, ELFMAG) != nullptr) return open_loader(files);
      if (scripts_ == abi::Shebang::kMaxNesting || !line.parse()) return Found::other;
      folder = AT_FDCWD;
      path = line.interpreter;
    }
  }

  bool is_script() const { return scripts_ > 0; }
  const char* interpreter() const { return lines_[scripts_ - 1].interpreter; }

  // Lists the new program's arguments in the thread's own vector. False if they cannot be read.
  bool list_arguments(Thread& thread, const char* name, const char* const* given) const {
    const Lock lock;
    Vector<const char*>& list = thread.arguments;
    list.clear();
    bool has_room = true;
    for (u32 i = scripts_; i-- > 0;) {
      has_room &= list.push(lines_[i].interpreter) && (lines_[i].argument == nullptr || list.push(lines_[i].argument));
    }
    if (is_script()) has_room &= list.push(name);
    for (u64 i = 0; given != nullptr; i++) {
      if ((i == 0 || word(given + i) % kPage == 0) && !is_readable(word(given + i), sizeof *given)) return false;
      if (given[i] == nullptr) break;
      if (i > 0 || !is_script()) has_room &= list.push(given[i]);
    }
    return has_room && list.push(nullptr);
  }

 private:
  // The loader's path means something only in this process's root folder.
  Found open_loader(Files& files) const {
    constexpr u32 kMaxHeaders = 64;
    Elf64_Ehdr header;
    memcpy(&header, lines_[scripts_].line, sizeof header);
    if (header.e_ident[EI_CLASS] != ELFCLASS64) return Found::program;
    Elf64_Phdr segments[kMaxHeaders];
    const i64 size = sys(__NR_pread64, files.of[0].number(), segments,
                         least<u32>(header.e_phnum, kMaxHeaders) * sizeof *segments, header.e_phoff);
    for (i64 i = 0; i < size / static_cast<i64>(sizeof *segments); i++) {
      if (segments[i].p_type != PT_INTERP) continue;
      char path[abi::kMaxPath] = {};
      sys(__NR_pread64, files.of[0].number(), path, least<u64>(segments[i].p_filesz, sizeof path - 1),
          segments[i].p_offset);
      return open_executable(AT_FDCWD, path, files.of[1]);
    }
    return Found::program;
  }

  abi::Shebang lines_[abi::Shebang::kMaxNesting + 1];
  u32 scripts_ = 0;
};

// What the new program does before it has read the filters.
bool can_start_under(const Filter* filters) {
  constexpr u64 kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
  const Call calls[] = {{__NR_mmap, {TALLY_PROCESS, kPage, PROT_READ | PROT_WRITE, kAnonymous, ~u64{0}}},
                        {__NR_mmap, {TALLY_PROCESS, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED}},
                        {__NR_mmap, {TALLY_PROCESS, kPage, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED}},
                        {__NR_munmap},
                        {__NR_lseek},
                        {__NR_getpid},
                        {__NR_gettid},
                        {__NR_close},
                        {__NR_fcntl, {0, F_SETFD}},
                        {__NR_pread64},
                        {__NR_arch_prctl}};
  for (const Call& call : calls) {
    if (!allows(filters, call)) return false;
  }
  return true;
}

void set_inherited(i64 file, bool is_inherited) {
  if (file >= 0) sys(__NR_fcntl, file, F_SETFD, is_inherited ? 0 : FD_CLOEXEC);
}

// The new program's record in its counter file, mapped for as long as this lives.
class NewRecord {
 public:
  NewRecord(i64 descriptor, u32 filter_size)
      : file_(map_file(descriptor, 0)), launch_size_(sizeof(abi::Launch) + filter_size) {
    page_ = take_pages(file_, pages());
    record_ = at<abi::ProcessRecord>(page_ != 0 ? map_pages(file_, page_, pages(), 0) : 0);
  }
  NewRecord(const NewRecord&) = delete;
  NewRecord& operator=(const NewRecord&) = delete;
  ~NewRecord() { unmap(); }

  explicit operator bool() const { return record_ != nullptr; }
  abi::Launch& launch() const { return *at<abi::Launch>(word(record_) + kPage); }

  // After a vfork the mappings would stay in the parent, so they go before the exec.
  void list() {
    *record_ = {.pid = static_cast<u32>(sys(__NR_getpid)), .launch = {page_ + 1, launch_size_}};
    list_process(*file_.header, *record_, page_);
    unmap();
  }

  void discard() const {
    const u64 address = map_pages(file_, page_, 1, 0);
    if (address == 0) return;
    at<abi::ProcessRecord>(address)->state = abi::ProcessRecord::discarded;
    sys(__NR_munmap, address, kPage);
  }

 private:
  u32 pages() const { return 1 + pages_for(launch_size_); }

  void unmap() {
    if (record_ != nullptr) sys(__NR_munmap, record_, pages() * kPage);
    if (file_.header != nullptr) sys(__NR_munmap, file_.header, kPage);
    record_ = nullptr;
    file_.header = nullptr;
  }

  MappedFile file_;
  u32 launch_size_;
  u32 page_;
  abi::ProcessRecord* record_;
};

void describe_launch(const Thread& thread, const abi::Answer& answer, const char* name, abi::Launch& launch) {
  Process& self = process();
  launch.recorder = self.recorder;
  launch.random_seed = mix(self.random_state += kMixIncrement);
  launch.wishes = answer.wishes;
  launch.root_length = answer.root_length;
  launch.kept_socket = thread.group->kept_socket;
  launch.filter_size = packed_size(thread.filters);
  pack_filters(thread.filters, at<u8>(word(&launch + 1)));
  TextBuilder(launch.name).add(name);
  for (int i = 0; i < 2; i++) {
    launch.originals[i].device = answer.originals[i].device;
    launch.originals[i].inode = answer.originals[i].inode;
    TextBuilder(launch.originals[i].path).add(answer.originals[i].path);
  }
}

i64 exec_descriptor(const Thread& thread, i64 program, const char* const* arguments, const char* const* environment) {
  const Call by_descriptor{__NR_execveat, {static_cast<u64>(program), 1, 1, 1, AT_EMPTY_PATH}};
  if (allows(thread.filters, by_descriptor))
    return sys(__NR_execveat, program, "", arguments, environment, AT_EMPTY_PATH);
  char link[32];
  TextBuilder(link).add("/proc/self/fd/").add(program);
  return sys(__NR_execve, link, arguments, environment);
}

// Returns the error of the exec.
i64 launch(Thread& thread, u64 signal_mask, const ExecCall& call, const char* name, const abi::Answer& answer,
           Files& files) {
  const ThreadGroup& group = *thread.group;
  File& program = files.of[0];
  File& counters = files.of[answer.has_loader ? 2 : 1];
  const i64 counter_file = counters ? counters.number() : group.kept_file;
  NewRecord record(counter_file, packed_size(thread.filters));
  if (!record || !program) return -ENOMEM;
  abi::Launch& launch = record.launch();
  describe_launch(thread, answer, name, launch);
  launch.signal_mask = signal_mask;
  launch.loader = answer.has_loader ? static_cast<i32>(files.of[1].number()) : -1;
  launch.keeps_file = group.kept_file >= 0;
  const i64 inherited[] = {program.number(), launch.loader, counter_file, group.kept_socket};
  record.list();

  for (const i64 file : inherited) set_inherited(file, true);
  sys(__NR_lseek, program.number(), counter_file, 0);
  const i64 error = exec_descriptor(thread, program.number(), thread.arguments.begin(), call.environment);
  for (const i64 file : inherited) set_inherited(file, false);
  record.discard();
  return error;
}

// Returns only if the rewritten program was not started. Returns false if a signal must be delivered first.
bool try_exec(Thread& thread, Registers& registers, const ExecCall& call) {
  char name[abi::kMaxPath];
  TextBuilder builder(name);
  const bool goes_through_folder = call.folder != AT_FDCWD && call.path[0] != '/';
  if (goes_through_folder) builder.add("/dev/fd/").add(call.folder).add(call.path[0] != '\0' ? "/" : "");
  builder.add(call.wishes != 0 ? process().name : call.path);

  ExecTarget target;
  Files files;
  const Found found = target.open(call.folder, call.path, files);
  // The kernel refuses a script that its interpreter could not open again.
  const bool hides_script = goes_through_folder && target.is_script() && sys(__NR_fcntl, call.folder, F_GETFD) != 0;
  if (found == Found::other || hides_script || !target.list_arguments(thread, name, call.arguments)) return true;

  abi::Answer answer;
  const bool can_start = found == Found::program && can_start_under(thread.filters);
  abi::Request request{.kind = can_start ? abi::Request::program : abi::Request::not_started, .wishes = call.wishes};
  request.keeps_wishes = call.wishes != 0;
  request.obstacle = found == Found::program ? abi::Request::sandbox : abi::Request::unreadable;
  const char* const asked_name = target.is_script() ? target.interpreter() : name;
  const Outcome outcome = ask(thread, request, asked_name, files, &answer, sizeof answer);
  if (outcome == Outcome::interrupted || !block_signals_unless_deferred(thread, registers)) return false;
  if (outcome != Outcome::answered) {
    const Lock lock;
    add_note({abi::Note::uncounted_program});
    return true;
  }
  if (!can_start || answer.verdict != abi::Answer::rewritten) return true;
  // These errors are the program's own.
  const i64 error = launch(thread, registers.signal_mask, call, name, answer, files);
  if (error == -E2BIG || error == -EFAULT || call.wishes != 0) return true;
  Files none;
  request.kind = abi::Request::not_started;
  request.obstacle = abi::Request::refused_by_kernel;
  ask(thread, request, asked_name, none, &answer, sizeof answer.verdict);
  return true;
}

bool is_valid(const ExecCall& call) {
  char link[1];
  return is_readable_path(call.path) && (call.path[0] != '\0' || (call.flags & AT_EMPTY_PATH) != 0) &&
         (call.flags & ~u64{AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW}) == 0 &&
         ((call.flags & AT_SYMLINK_NOFOLLOW) == 0 || call.path[0] == '\0' ||
          sys(__NR_readlinkat, call.folder, call.path, link, 1) < 0);
}

// /proc/self/exe leads to the rewritten file, which does not run by itself.
bool is_own_rewritten_file(const ExecCall& call) {
  FileStatus status{};
  return sys(__NR_newfstatat, call.folder, call.path, &status, AT_EMPTY_PATH) == 0 &&
         status.device == process().running_device && status.inode == process().running_inode;
}

}  // namespace

void before_exec(Thread& thread, Registers& r) {
  const ExecCall call =
      static_cast<u32>(r.rax) == __NR_execve
          ? ExecCall{AT_FDCWD, at<char>(r.rdi), at<char*>(r.rsi), at<char*>(r.rdx)}
          : ExecCall{static_cast<int>(r.rdi), at<char>(r.rsi), at<char*>(r.rdx), at<char*>(r.r10), r.r8};
  const bool is_for_recorder = process().is_recorded && is_valid(call);
  note_ending(thread, abi::ProcessRecord::replaced);
  hand_on_ignored_trap(thread, true);
  if (is_for_recorder && !try_exec(thread, r, call)) {
    after_failed_exec(thread);
    return retry_after_signal(thread, r);
  }
  if (!is_for_recorder || !is_own_rewritten_file(call)) return;
  unblock_signals(r);
  finish_syscall(r, sys(__NR_execve, own_path(process().original.path), call.arguments, call.environment));
}

void after_failed_exec(Thread& thread) {
  hand_on_ignored_trap(thread, false);
  note_going_on(thread);
}

void start_again(Thread& thread, Registers& registers, u32 wishes) {
  const InitialStack stack(process().initial_stack);
  note_ending(thread, abi::ProcessRecord::discarded);
  hand_on_ignored_trap(thread, true);
  try_exec(thread, registers, {AT_FDCWD, "/proc/self/exe", stack.arguments(), stack.environment(), 0, wishes});
  after_failed_exec(thread);
}

}  // namespace tally::runtime
