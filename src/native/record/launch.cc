#include "native/record/launch.h"

#include <fcntl.h>
#include <sys/personality.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/support/process.h"
#include "binary/elf/dynamic.h"

namespace tally::record {
namespace {

constexpr int kForwardedSignals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};

// A signal handler can be told nothing in any other way.
volatile sig_atomic_t running_child = 0;
volatile sig_atomic_t interrupted = 0;

// The terminal sends its signals to the command as well.
void forward_signal(int signal, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  if (running_child == 0) interrupted = 1;
  if (running_child != 0 && info->si_code != SI_KERNEL && info->si_pid != running_child) kill(running_child, signal);
  errno = saved_errno;
}

[[noreturn]] void fail_to_run(const std::string& name, const std::string& cause, int status = kCannotRun) {
  throw Error(fmt::format("cannot run {}: {}", name, cause), status);
}

void check_runnable(const std::string& path, const std::string& name) {
  const std::string subject = path == name ? "" : fmt::format("its interpreter {}: ", path);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) != 0) {
    fail_to_run(name, subject + std::strerror(errno), errno == ENOENT ? kNotFound : kCannotRun);
  }
  if (!S_ISREG(status.st_mode)) fail_to_run(name, subject + "it is not a file");
}

void check_program(const Command& command) {
  std::string loader;
  try {
    const MappedFile bytes(command.program.get(), "it");
    if (!elf::has_elf_magic(bytes.bytes())) fail("it is neither an ELF file nor a script that starts with #!");
    const elf::File file(bytes.bytes(), "it");
    const Elf64_Ehdr& header = file.header();
    if (header.e_machine != EM_X86_64 && header.e_machine != EM_386) {
      fail("it is for another CPU (ELF machine {}); run it under QEMU, with --guest", header.e_machine);
    }
    if ((header.e_type != ET_EXEC && header.e_type != ET_DYN) || header.e_entry == 0) fail("it is not a program");
    loader = elf::interpreter_of(file);
  } catch (const Error& error) {
    fail_to_run(command.name, error.what());
  }
  if (!loader.empty()) check_runnable(loader, command.name);
}

// Returns the child, or with errno set a negative number.
pid_t spawn(const char* path, char* const* arguments, int connection, bool is_repeatable, const sigset_t& mask,
            bool ignores_children) {
  volatile int error = 0;
  // Unlike posix_spawn this can change the personality, and unlike fork it does not copy a large process.
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) {
    if (connection >= 0) fcntl(connection, F_SETFD, 0);
    if (ignores_children) std::signal(SIGCHLD, SIG_IGN);
    if (is_repeatable && personality(personality(0xffffffff) | ADDR_NO_RANDOMIZE) < 0) {
      error = errno;
      _exit(kCannotRun);
    }
    if (connection < 0) sigprocmask(SIG_SETMASK, &mask, nullptr);
    execve(path, arguments, environ);
    error = errno;
    _exit(kCannotRun);
  }
  if (child < 0 || error == 0) return child;
  waitpid(child, nullptr, 0);
  errno = error;
  return -1;
}

}  // namespace

Command find_command(const std::vector<std::string>& words) {
  const std::optional<std::string> found = find_program(words[0]);
  if (!found) fail_to_run(words[0], "command not found", kNotFound);
  Command command{*found, words, {}, words};
  std::string path = command.name;
  for (u32 scripts = 0;; scripts++) {
    check_runnable(path, command.name);
    command.program = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!command.program) return command;
    abi::Shebang line{};
    if (pread(command.program.get(), line.line, abi::Shebang::kSize, 0) < 0) fail_to_run(path, std::strerror(errno));
    if (!line.parse()) break;
    if (scripts == abi::Shebang::kMaxNesting) fail_to_run(command.name, "its interpreters are scripts, too many deep");
    command.arguments[0] = path;
    if (line.argument != nullptr) command.arguments.insert(command.arguments.begin(), line.argument);
    path = *command.arguments.insert(command.arguments.begin(), line.interpreter);
  }
  check_program(command);
  return command;
}

Child::Child(const Command& command, const Prepared& program, Service& service, bool is_repeatable) {
  sigset_t all;
  sigset_t mask;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &mask);
  const bool ignores_children = std::signal(SIGCHLD, SIG_DFL) == SIG_IGN;

  std::string path = command.name;
  Descriptor connection;
  if (!program.rewritten.empty()) {
    connection = service.expect_start(program, command.name, mask.__val[0]);
    path.resize(abi::kPrefixLength + command.name.size());
    path.resize(abi::write_prefix(connection.get(), program.rewritten.size(), command.name.size(), path.data()));
    path += program.rewritten;
  }
  const std::vector<char*> arguments = to_argv(connection ? command.arguments : command.given_arguments);
  pid_ = spawn(path.c_str(), arguments.data(), connection.get(), is_repeatable, mask, ignores_children);
  const int error = errno;
  running_child = std::max(pid_, 0);
  struct sigaction forwarding{};
  forwarding.sa_sigaction = forward_signal;
  forwarding.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : kForwardedSignals) sigaction(signal, &forwarding, nullptr);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  if (pid_ < 0) fail_to_run(command.name, std::strerror(error));
  descriptor_ = Descriptor(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
}

Child::~Child() {
  for (const int signal : kForwardedSignals) std::signal(signal, SIG_DFL);
}

std::optional<int> Child::poll() {
  int status = 0;
  if (!wait_status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    wait_status_ = status;
    running_child = 0;
    descriptor_ = {};
  }
  return wait_status_;
}

bool Child::was_interrupted() { return interrupted != 0; }

}  // namespace tally::record
