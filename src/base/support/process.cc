#include "base/support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/support/error.h"
#include "base/support/file.h"

namespace tally {

std::optional<std::string> find_program(const std::string& name) {
  struct stat status{};
  if (name.find('/') != std::string::npos) {
    if (stat(name.c_str(), &status) == 0 || (errno != ENOENT && errno != ENOTDIR)) return name;
    return std::nullopt;
  }
  const char* setting = std::getenv("PATH");
  const std::string folders = setting != nullptr ? setting : "/bin:/usr/bin";
  std::optional<std::string> not_executable;
  for (size_t start = 0; start <= folders.size();) {
    const size_t end = std::min(folders.find(':', start), folders.size());
    std::string path = end == start ? name : fmt::format("{}/{}", folders.substr(start, end - start), name);
    start = end + 1;
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (access(path.c_str(), X_OK) == 0) return path;
    if (!not_executable) not_executable = path;
  }
  return not_executable;
}

std::vector<char*> to_argv(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

ProgramResult run_program(const std::vector<std::string>& arguments) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_with_errno("cannot make a pipe");
  const Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, writer.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, writer.get(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0].c_str(), &actions, nullptr, to_argv(arguments).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) fail_with_errno("cannot run " + arguments[0]);
  writer = {};

  ProgramResult result;
  result.output = to_text(MappedFile(reader.get(), "the output of " + arguments[0]).bytes());
  while (waitpid(child, &result.wait_status, 0) < 0 && errno == EINTR) {
  }
  return result;
}

int pass_on_wait_status(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const int signal_number = WTERMSIG(wait_status);
  std::fflush(nullptr);
  TemporaryPath::remove_all();
  const rlimit no_core{0, 0};  // a core file of tally would replace the program's
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal_number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  syscall(SYS_tgkill, getpid(), gettid(), signal_number);
  return 128 + signal_number;
}

}  // namespace tally
