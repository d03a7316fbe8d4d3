#include "qemu/record/emulator.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>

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

Emulator::Emulator(Supervisor& supervisor, std::vector<std::string> command, const std::string& counters_folder)
    : supervisor_(supervisor) {
  add_plugin(command, counters_folder);
  if (termios state{}; tcgetattr(STDIN_FILENO, &state) == 0) terminal_ = state;
  supervisor.start(command);
}

Emulator::~Emulator() {
  supervisor_.send(SIGKILL);
  while (!supervisor_.wait(std::chrono::seconds(1))) {
  }
  // A QEMU that was killed leaves its serial console in raw mode.
  if (terminal_ && tcgetpgrp(STDIN_FILENO) == getpgrp()) tcsetattr(STDIN_FILENO, TCSANOW, &*terminal_);
}

}  // namespace tally::guest
