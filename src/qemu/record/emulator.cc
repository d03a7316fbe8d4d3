#include "qemu/record/emulator.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/process.h"

namespace tally::guest {
namespace {

// QEMU's options are separated by commas, so those in a value are doubled.
std::string option_value(const std::string& text) {
  std::string value;
  for (const char letter : text) value.append(letter == ',' ? 2 : 1, letter);
  return value;
}

// The command may start with a wrapper such as `timeout 5`, or be a script that passes its arguments on.
void add_plugin(std::vector<std::string>& command, const std::string& counters_folder) {
  auto qemu =
      std::ranges::find_if(command, [](const std::string& word) { return base_name(word).starts_with("qemu-"); });
  if (qemu == command.end()) qemu = command.begin();
  const std::string plugin = installed_file("tally-qemu.so");
  command.insert(qemu + 1, {"-plugin", "file=" + option_value(plugin) + ",folder=" + option_value(counters_folder)});
}

}  // namespace

Emulator::Emulator(std::vector<std::string> command, const std::string& counters_folder) {
  add_plugin(command, counters_folder);
  if (termios state{}; tcgetattr(STDIN_FILENO, &state) == 0) terminal_ = state;
  sigemptyset(&watched_);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&watched_, number);
  pthread_sigmask(SIG_BLOCK, &watched_, &old_mask_);
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no wait status
  start(command);
}

// The child tells why exec failed through a pipe, which a successful exec closes.
void Emulator::start(const std::vector<std::string>& command) {
  const std::vector<char*> argv = to_argv(command);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_with_errno("cannot make a pipe");
  const Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);
  process_ = fork();
  if (process_ < 0) fail_with_errno("cannot start " + command[0]);
  if (process_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);  // firmware would otherwise outlive a killed tally for ever
    pthread_sigmask(SIG_SETMASK, &old_mask_, nullptr);
    execvp(argv[0], argv.data());
    const int error = errno;
    _exit(write(writer.get(), &error, sizeof error) > 0 ? kCannotRun : kNotFound);
  }
  writer = {};
  int error = 0;
  if (read(reader.get(), &error, sizeof error) <= 0) return;
  waitpid(process_, nullptr, 0);
  throw Error(fmt::format("cannot run {}: {}", command[0], std::strerror(error)),
              error == ENOENT ? kNotFound : kCannotRun);
}

Emulator::~Emulator() {
  send(SIGKILL);
  while (!wait(1)) {
  }
  // A QEMU that was killed leaves its serial console in raw mode.
  if (terminal_ && tcgetpgrp(STDIN_FILENO) == getpgrp()) tcsetattr(STDIN_FILENO, TCSANOW, &*terminal_);
  for (const timespec now{}; sigtimedwait(&watched_, nullptr, &now) > 0;) {
  }
  pthread_sigmask(SIG_SETMASK, &old_mask_, nullptr);
}

std::optional<int> Emulator::wait(double seconds) {
  if (wait_status_) return wait_status_;
  const timespec timeout{static_cast<time_t>(seconds), static_cast<long>(seconds * 1e9) % 1'000'000'000};
  siginfo_t info{};
  const int number = sigtimedwait(&watched_, &info, &timeout);
  if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) send(number);  // a terminal sends it to both
  if (int status = 0; waitpid(process_, &status, WNOHANG) == process_) wait_status_ = status;
  return wait_status_;
}

void Emulator::send(int signal_number) const {
  if (!wait_status_) kill(process_, signal_number);
}

}  // namespace tally::guest
