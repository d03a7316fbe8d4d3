#pragma once

#include <termios.h>

#include <optional>
#include <string>
#include <vector>

#include "profile/recording/supervisor.h"

namespace tally::guest {

// Starts QEMU with tally's plugin. Firmware may run for ever, so QEMU is killed if it outlives this object.
class Emulator {
 public:
  Emulator(Supervisor& supervisor, std::vector<std::string> command, const std::string& counters_folder);
  Emulator(const Emulator&) = delete;
  Emulator& operator=(const Emulator&) = delete;
  ~Emulator();

 private:
  Supervisor& supervisor_;
  std::optional<termios> terminal_;
};

}  // namespace tally::guest
