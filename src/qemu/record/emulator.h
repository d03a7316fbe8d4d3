#pragma once

#include <termios.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

namespace tally::guest {

// QEMU as a child process, with tally's stdin, stdout and stderr. While it exists, the signals that would end tally
// go to QEMU instead, so that tally lives to write the profile.
class Emulator {
 public:
  // Runs `command` with the plugin added to QEMU's arguments.
  Emulator(std::vector<std::string> command, const std::string& counters_folder);
  Emulator(const Emulator&) = delete;
  Emulator& operator=(const Emulator&) = delete;
  ~Emulator();

  // Waits for at most this long. Returns the wait status once QEMU has ended.
  std::optional<int> wait(double seconds);
  void send(int signal_number) const;

 private:
  void start(const std::vector<std::string>& command);

  sigset_t watched_{};
  sigset_t old_mask_{};
  std::optional<termios> terminal_;
  int process_ = 0;
  std::optional<int> wait_status_;
};

}  // namespace tally::guest
