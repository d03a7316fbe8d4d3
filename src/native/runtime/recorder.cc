#include "native/runtime/recorder.h"

#include <linux/errno.h>
#include <linux/fcntl.h>

namespace tally::runtime {
namespace {

// The kernel's socket interface, whose headers are libc's.
constexpr int kUnixFamily = 1;
constexpr int kPacketSocket = 5;
constexpr int kNoSignal = 0x4000;
constexpr int kCloseOnExec = 0x40000000;

struct FileMessage {
  u64 length = offsetof(FileMessage, file) + sizeof(int);
  int level = 1;  // SOL_SOCKET
  int type = 1;   // SCM_RIGHTS
  int file = -1;
};

struct Message {
  struct Part {
    const void* data;
    u64 size;
  };

  const void* address;
  u32 address_size;
  Part* parts;
  u64 part_count;
  FileMessage* control;
  u64 control_size;
  int flags;
};

class Connection {
 public:
  explicit Connection(i64 file) : file_(file) {}

  Connection() : file_(sys(__NR_socket, kUnixFamily, kPacketSocket | O_CLOEXEC, 0)) {
    struct {
      u16 family = kUnixFamily;
      char path[1 + sizeof(abi::RecorderAddress::name)] = {};
    } address;
    memcpy(address.path + 1, process().recorder.name, sizeof process().recorder.name);
    is_refused = sys(__NR_connect, file_, &address, sizeof address.family + sizeof address.path) == -ECONNREFUSED;
  }

  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    if (file_ >= 0) sys(__NR_close, file_);
  }

  i64 file() const { return file_; }

  // `file` is sent along unless it is negative, and is replaced by the one that comes back, or by -1.
  bool ask(abi::Request& request, i64& file, abi::Answer& answer) const {
    request.secret = process().recorder.secret;
    FileMessage control{.file = static_cast<int>(file)};
    Message::Part part{&request, sizeof request};
    Message message{nullptr, 0, &part, 1, file >= 0 ? &control : nullptr, file >= 0 ? sizeof control : 0, 0};
    file = -1;
    if (sys(__NR_sendmsg, file_, &message, kNoSignal) != sizeof request) return false;
    control = {};
    part = {&answer, sizeof answer};
    message.control = &control;
    message.control_size = sizeof control;
    i64 received = 0;
    while ((received = sys(__NR_recvmsg, file_, &message, kCloseOnExec)) == -EINTR) {
    }
    file = control.file;
    return received == sizeof answer;
  }

  bool is_refused = false;

 private:
  i64 file_;
};

bool is_elf(const char* start) { return after_prefix(start, "\177ELF") != nullptr; }

struct ExecCall {
  i64 folder = AT_FDCWD;
  const char* path = nullptr;
  const char* const* arguments = nullptr;
  u64 environment = 0;
  u64 flags = 0;
};

// The program that the kernel would run for a path, with the words that scripts put before the arguments.
class ExecTarget {
 public:
  explicit ExecTarget(const char* name) : name_(name) {}
  ExecTarget(const ExecTarget&) = delete;
  ExecTarget& operator=(const ExecTarget&) = delete;
  ~ExecTarget() { close(); }

  enum Result : u8 { program, unreadable, other };

  Result open(const char* path) {
    constexpr int kExecute = 1;
    constexpr u32 kFileType = 0170000;
    constexpr u32 kRegular = 0100000;
    for (;; scripts_++) {
      i64 allowed = sys(__NR_faccessat2, AT_FDCWD, path, kExecute, AT_EACCESS);
      if (allowed == -ENOSYS || allowed == -EPERM) allowed = sys(__NR_access, path, kExecute);
      FileStatus status{};
      if (allowed != 0 || sys(__NR_stat, path, &status) != 0 || (status.mode & kFileType) != kRegular) return other;
      close();
      file = sys(__NR_open, path, O_RDONLY | O_CLOEXEC);
      if (file < 0) return unreadable;
      abi::Shebang& line = lines_[scripts_];
      line = {};
      sys(__NR_pread64, file, line.line, abi::Shebang::kSize, 0);
      if (is_elf(line.line)) return program;
      if (scripts_ == abi::Shebang::kMaxNesting || !line.parse()) return other;
      path = line.interpreter;
    }
  }

  // Null if they cannot be read.
  const char* const* arguments(Thread& thread, const char* const* given) const {
    if (scripts_ == 0) return given;
    u64 count = 0;
    for (; given != nullptr; count++) {
      if ((count == 0 || word(given + count) % kPage == 0) && !is_readable(word(given + count), sizeof *given))
        return nullptr;
      if (given[count] == nullptr) break;
    }
    const u64 size = align_up((count + 2 * scripts_ + 2) * sizeof *given, kPage);
    if (size > thread.arguments_size) {
      thread.arguments = word(map_private(size));
      thread.arguments_size = thread.arguments != 0 ? size : 0;
    }
    const char** out = at<const char*>(thread.arguments);
    if (out == nullptr) return nullptr;
    for (u32 i = scripts_; i-- > 0;) {
      *out++ = lines_[i].interpreter;
      if (lines_[i].argument != nullptr) *out++ = lines_[i].argument;
    }
    *out++ = name_;
    for (u64 i = 1; i < count; i++) *out++ = given[i];
    *out = nullptr;
    return at<const char*>(thread.arguments);
  }

  void close() {
    if (file >= 0) sys(__NR_close, file);
    file = -1;
  }

  bool is_script() const { return scripts_ > 0; }

  i64 file = -1;

 private:
  const char* name_;
  abi::Shebang lines_[abi::Shebang::kMaxNesting + 1];
  u32 scripts_ = 0;
};

void count_unreported_program() { __atomic_fetch_add(&process().region->unreported_programs, 1, __ATOMIC_RELAXED); }

// Returns only if the rewritten program was not started.
void try_exec(Thread& thread, const ExecCall& call, bool is_own_program, u64 signal_mask) {
  abi::Request request{.kind = abi::Request::program, .launch = {.signal_mask = signal_mask}};
  TextBuilder name(request.launch.name);
  const bool goes_through_folder = call.folder != AT_FDCWD && call.path[0] != '/';
  if (goes_through_folder) name.add("/dev/fd/").add(call.folder).add(call.path[0] != '\0' ? "/" : "");
  name.add(call.path);

  ExecTarget target(request.launch.name);
  const ExecTarget::Result result = target.open(is_own_program ? process().program : request.launch.name);
  // The kernel refuses a script that its interpreter could not open again.
  const bool hides_script = goes_through_folder && target.is_script() && sys(__NR_fcntl, call.folder, F_GETFD) != 0;
  const char* const* arguments = target.arguments(thread, call.arguments);
  if (result == ExecTarget::other || hides_script || (target.is_script() && arguments == nullptr)) return;
  if (result == ExecTarget::unreadable) request.kind = abi::Request::not_started;

  const Connection connection;
  abi::Answer answer;
  i64 file = target.file;
  if (!connection.ask(request, file, answer)) return count_unreported_program();
  target.close();
  if (answer.is_rewritten == 0) return;

  char path[abi::kPrefixLength + 2 * abi::kMaxPath];
  const u64 own_length = length_of(answer.path);
  const u64 length = abi::write_prefix(connection.file(), own_length, length_of(request.launch.name), path);
  memcpy(path + length, answer.path, own_length + 1);
  sys(__NR_fcntl, connection.file(), F_SETFD, 0);
  const i64 error = sys(__NR_execve, path, arguments, call.environment);
  if (error == -E2BIG || error == -EFAULT) return;
  request.kind = abi::Request::not_started;
  connection.ask(request, file, answer);
}

}  // namespace

i64 report_start(int connection, abi::Answer& answer) {
  abi::Request request{.kind = abi::Request::started};
  i64 region = -1;
  return Connection(connection).ask(request, region, answer) ? region : -1;
}

bool is_recorder_there() { return !Connection().is_refused; }

void substitute_library(Thread& thread, i64 file) {
  auto& library = thread.library;
  char start[5] = {};
  sys(__NR_pread64, file, start, sizeof start - 1, 0);
  if (!is_elf(start) || sys(__NR_fstat, file, &library.original) != 0) return;
  abi::Request request{.kind = abi::Request::library};
  abi::Answer answer;
  i64 rewritten = file;
  if (!Connection().ask(request, rewritten, answer) || rewritten < 0) return;
  FileStatus status{};
  sys(__NR_fstat, rewritten, &status);
  sys(__NR_dup3, rewritten, file, sys(__NR_fcntl, file, F_GETFD) != 0 ? O_CLOEXEC : 0);
  sys(__NR_close, rewritten);
  library.file = file;
  library.rewritten_inode = status.inode;
  TextBuilder(library.path).add(answer.path);
}

bool names_own_program(i64 folder, const char* path) {
  if (!process().is_recorded || !is_readable_path(path) || !equals(last_component(path), "exe")) return false;
  char named[abi::kMaxPath] = {};
  char own[abi::kMaxPath] = {};
  return sys(__NR_readlinkat, folder, path, named, sizeof named - 1) > 0 &&
         sys(__NR_readlink, "/proc/self/exe", own, sizeof own - 1) > 0 && equals(named, own);
}

bool exec_rewritten(Thread& thread, Registers& registers) {
  const ExecCall call = static_cast<u32>(registers.rax) == __NR_execve
                            ? ExecCall{AT_FDCWD, at<char>(registers.rdi), at<char*>(registers.rsi), registers.rdx}
                            : ExecCall{static_cast<int>(registers.rdi), at<char>(registers.rsi),
                                       at<char*>(registers.rdx), registers.r10, registers.r8};
  if (!is_readable_path(call.path) || (call.path[0] == '\0' && (call.flags & AT_EMPTY_PATH) == 0)) return false;
  const bool is_own_program = names_own_program(call.folder, call.path);
  char link[1];
  const bool is_refused =
      (call.flags & ~u64{AT_EMPTY_PATH}) != 0 &&
      (call.flags != AT_SYMLINK_NOFOLLOW || sys(__NR_readlinkat, call.folder, call.path, link, 1) > 0);
  if (is_refused) return false;
  try_exec(thread, call, is_own_program, registers.signal_mask);
  if (!is_own_program) return false;
  set_signal_mask(registers.signal_mask);
  registers.rax = sys(__NR_execve, process().program, call.arguments, call.environment);
  set_signal_mask(~u64{0});
  return true;
}

}  // namespace tally::runtime
