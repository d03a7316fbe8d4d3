// All that a recording needs to answer its processes, whoever their parent is.
#pragma once

#include <chrono>

#include "native/record/command.h"
#include "native/record/listener.h"

namespace tally::record {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Nothing tells the recorder when a process other than the command ends, or has filled a window.
constexpr Seconds kBetweenSweeps{0.02};
constexpr Seconds kBetweenLooksAtSharedMemory{0.0005};

struct Server {
  Server(const Options& options, Steering& steering);

  // Has the command's program rewritten. Nothing if `is_cancelled` says so first. `also` is one more descriptor to wait
  // for, or -1.
  std::optional<Reply> prepare(Command& command, int also, const std::function<bool()>& is_cancelled);

  // Returns whether any process has asked something.
  bool wait_and_answer(Seconds longest_wait, int also);

  // The profile is safe by now, so this only warns of trouble.
  void tidy_cache(const std::vector<solve::ModuleFrequencies>& modules);

  const abi::Settings settings;
  cache::RewrittenFiles rewritten;
  Programs programs;
  CounterFiles counters;
  Service service;
  std::optional<Listener> listener{std::in_place, service};
  std::string program_path;
};

// The recorder holds a descriptor for each process.
void raise_limit_on_descriptors();

}  // namespace tally::record
