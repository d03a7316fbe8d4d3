// Runs the recorded command so that tally behaves like `env`: to a shell or a service manager, it is the command.
//
//     front ──forks──> recorder ──starts──> command
//
// The front is the process that the user started. It only passes signals on, stops when the command stops, and ends as
// the recorder does. A signal does not say whether it was sent to one process or to a group, and the command must get
// it once either way. So the recorder is a witness: what it has received too was sent to the group, and is not passed
// on.
#pragma once

#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/support/file.h"

namespace tally {

// Returns in the recorder only. Call it before any thread starts; later calls do nothing.
void split_off_front();

class Supervisor {
 public:
  Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  // The signals that were blocked when tally started, as the command should have them.
  const sigset_t& commands_mask() const { return mask_; }

  // `exec` runs in a child that shares tally's memory, with all signals blocked. It returns only if it fails, with
  // errno set; this then fails with exit status 126 or 127.
  void start(const std::string& name, const std::function<void()>& exec);
  // The usual case: searches $PATH, and gives the command its mask.
  void start(const std::vector<std::string>& command);
  pid_t pid() const { return pid_; }
  void send(int signal) const;

  // Readable when poll() has something to do.
  int descriptor() const { return signals_.get(); }
  // Passes signals on. Returns the wait status once the command has ended. A signal that would end tally before the
  // command has started counts as its end.
  std::optional<int> poll();
  // The same, after waiting for at most this long.
  std::optional<int> wait(std::chrono::duration<double> time);
  // Whether tally was asked to end after the command had ended.
  bool was_interrupted() const { return was_interrupted_; }
  // Of the command and the children that it waited for, once it has ended.
  const rusage& usage() const { return usage_; }

 private:
  struct Sent {
    int signal;
    u32 sender;
    std::chrono::steady_clock::time_point time;
  };

  void read_signals();
  bool was_sent_to_group(const Sent& sent);
  void pass_on(const Sent& sent);
  void follow_command();

  sigset_t mask_{};
  bool ignores_children_ = false;
  Descriptor signals_;
  pid_t pid_ = 0;
  std::optional<int> wait_status_;
  rusage usage_{};
  std::vector<Sent> witnessed_;
  std::vector<Sent> relayed_;
  bool is_front_stopped_ = false;
  bool is_command_stopped_ = false;
  bool was_interrupted_ = false;
};

}  // namespace tally
