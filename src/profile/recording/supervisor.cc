#include "profile/recording/supervisor.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "base/support/error.h"
#include "base/support/process.h"

namespace tally {
namespace {

using Clock = std::chrono::steady_clock;

// The front and the recorder talk through this signal, whose value is a signal's number plus 256 times its sender's id.
// To the front it means "stop by that signal"; from the front, a value of 0 means "running again".
int message_signal() { return SIGRTMAX - 1; }
constexpr int kSenderShift = 8;

pid_t front = 0;

void tell(pid_t process, int signal, u32 sender = 0) {
  sigqueue(process, message_signal(), {.sival_int = static_cast<int>(sender << kSenderShift | signal)});
}

bool stops(int signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

bool would_end_tally(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN && !stops(signal) &&
         signal != SIGCONT && signal != SIGCHLD && signal != SIGWINCH && signal != SIGURG && signal != SIGPIPE;
}

sigset_t all_signals() {
  sigset_t all;
  sigfillset(&all);
  return all;
}

void stop_by(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  const auto old_handler = std::signal(signal, SIG_DFL);
  std::raise(signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
  std::signal(signal, old_handler);
}

[[noreturn]] void serve_as_front(pid_t recorder) {
  const sigset_t all = all_signals();
  for (siginfo_t info{};;) {
    const int signal = sigwaitinfo(&all, &info);
    if (int status = 0; signal == SIGCHLD && waitpid(recorder, &status, WNOHANG | WUNTRACED) == recorder) {
      if (!WIFSTOPPED(status)) _exit(pass_on_wait_status(status));
      // While no command runs, the recorder takes signals as any program does.
      if (WSTOPSIG(status) != SIGSTOP) stop_by(WSTOPSIG(status));
    } else if (signal == message_signal() && info.si_pid == recorder) {
      stop_by(info.si_value.sival_int);
      tell(recorder, 0);
    } else if (signal > 0 && signal != SIGCHLD && info.si_pid != recorder) {
      if (signal == SIGCONT) kill(recorder, SIGCONT);
      tell(recorder, signal, info.si_pid);
    }
  }
}

// For the times when there is no Supervisor. The kernel sends the message with no value when the front is killed.
void take_message(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const int signal = info->si_code == SI_QUEUE ? info->si_value.sival_int % (1 << kSenderShift) : SIGTERM;
  if (signal != 0 && would_end_tally(signal)) kill(getpid(), signal);
}

// `pkill tally` must reach only the front, or it would pass for a signal to the group.
void hide_name() {
  const std::string name = "recorder";
  prctl(PR_SET_NAME, name.c_str());
  const MappedFile words("/proc/self/cmdline");
  const std::span area(program_invocation_name, words.bytes().size());
  if (area.empty() || !std::ranges::equal(words.bytes(), area, {}, {}, [](char c) { return static_cast<u8>(c); }))
    return;
  std::ranges::fill(area, '\0');
  name.copy(area.data(), area.size() - 1);
}

}  // namespace

void split_off_front() {
  if (front != 0) return;
  const sigset_t all = all_signals();
  sigset_t mask;
  sigprocmask(SIG_SETMASK, &all, &mask);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  std::fflush(nullptr);
  front = getpid();
  const pid_t recorder = fork();
  if (recorder < 0) fail_with_errno("cannot start the recorder");
  if (recorder > 0) serve_as_front(recorder);
  std::signal(SIGCHLD, on_child);
  struct sigaction action{};
  action.sa_sigaction = take_message;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(message_signal(), &action, nullptr);
  prctl(PR_SET_PDEATHSIG, message_signal());
  hide_name();
  sigprocmask(SIG_SETMASK, &mask, nullptr);
}

Supervisor::Supervisor() {
  split_off_front();
  const sigset_t all = all_signals();
  pthread_sigmask(SIG_SETMASK, &all, &mask_);
  // An ignored SIGCHLD leaves no wait status.
  ignores_children_ = std::signal(SIGCHLD, SIG_DFL) == SIG_IGN;
  signals_ = Descriptor(signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_) fail_with_errno("cannot watch for signals");
}

Supervisor::~Supervisor() {
  // What was meant for the command must not end tally before it has given the command's status.
  read_signals();
  if (ignores_children_) std::signal(SIGCHLD, SIG_IGN);
  pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

void Supervisor::start(const std::string& name, const std::function<void()>& exec) {
  volatile int error = 0;
  // Unlike posix_spawn this can do anything before the exec, and unlike fork it does not copy a large process.
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) {
    if (ignores_children_) std::signal(SIGCHLD, SIG_IGN);
    exec();
    error = errno;
    _exit(kCannotRun);
  }
  if (child < 0) error = errno;
  if (child > 0 && error != 0) waitpid(child, nullptr, 0);
  if (error != 0)
    throw Error(fmt::format("cannot run {}: {}", name, std::strerror(error)), error == ENOENT ? kNotFound : kCannotRun);
  pid_ = child;
  // The command was not there to get these.
  read_signals();
  witnessed_.clear();
}

void Supervisor::start(const std::vector<std::string>& command) {
  const std::vector<char*> arguments = to_argv(command);
  start(command[0], [&] {
    sigprocmask(SIG_SETMASK, &mask_, nullptr);
    execvp(arguments[0], arguments.data());
  });
}

void Supervisor::send(int signal) const {
  if (pid_ != 0 && !wait_status_) kill(pid_, signal);
}

void Supervisor::read_signals() {
  for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof info) == sizeof info;) {
    const auto signal = static_cast<int>(info.ssi_signo);
    const auto value = static_cast<u32>(info.ssi_int);
    if (signal != message_signal()) {
      if (signal != SIGCHLD) witnessed_.push_back({signal, info.ssi_pid, Clock::now()});
    } else if (getppid() != front) {
      relayed_.push_back({SIGKILL, 0, Clock::now()});
    } else if (value == 0) {
      is_front_stopped_ = false;
    } else {
      relayed_.push_back({static_cast<int>(value % (1 << kSenderShift)), value >> kSenderShift, Clock::now()});
    }
  }
}

// The kernel signals a group's newest members first, so the recorder has its copy by now. A service manager signals
// them one by one, and gets a moment more.
bool Supervisor::was_sent_to_group(const Sent& sent) {
  constexpr auto kMoment = std::chrono::milliseconds(3);
  const auto is_same = [&](const Sent& other) { return other.signal == sent.signal && other.sender == sent.sender; };
  if (std::ranges::none_of(witnessed_, is_same)) {
    usleep(std::chrono::microseconds(kMoment).count());
    read_signals();
  }
  const auto copy = std::ranges::find_if(witnessed_, is_same);
  if (copy == witnessed_.end()) return false;
  witnessed_.erase(copy);
  return true;
}

void Supervisor::pass_on(const Sent& sent) {
  const bool ends_tally = sent.signal == SIGKILL || would_end_tally(sent.signal);
  if (pid_ == 0 && !wait_status_ && ends_tally) wait_status_ = sent.signal;
  if (wait_status_) {
    was_interrupted_ |= ends_tally;
  } else if (pid_ != 0 && sent.sender != static_cast<u32>(pid_) &&
             (getpgid(pid_) != getpgrp() || !was_sent_to_group(sent))) {
    send(sent.signal);
  }
}

void Supervisor::follow_command() {
  int status = 0;
  while (pid_ != 0 && !wait_status_ && wait4(pid_, &status, WNOHANG | WUNTRACED | WCONTINUED, &usage_) == pid_) {
    is_command_stopped_ = WIFSTOPPED(status);
    if (!WIFSTOPPED(status) && !WIFCONTINUED(status)) wait_status_ = status;
    if (is_command_stopped_ && !std::exchange(is_front_stopped_, true)) tell(front, WSTOPSIG(status));
  }
  // Again and again, since the front may not have stopped yet.
  if (is_front_stopped_ && !is_command_stopped_) kill(front, SIGCONT);
}

std::optional<int> Supervisor::poll() {
  read_signals();
  while (!relayed_.empty()) {
    for (const Sent& sent : std::exchange(relayed_, {})) pass_on(sent);
  }
  std::erase_if(witnessed_, [](const Sent& sent) { return Clock::now() - sent.time > std::chrono::seconds(2); });
  follow_command();
  return wait_status_;
}

std::optional<int> Supervisor::wait(std::chrono::duration<double> time) {
  pollfd readable{signals_.get(), POLLIN, 0};
  if (!wait_status_ && relayed_.empty()) ::poll(&readable, 1, static_cast<int>(time.count() * 1000));
  return poll();
}

}  // namespace tally
