// The addresses at which the recorded threads are running, from the kernel's software clock. This needs no performance
// counters and no root, and sends the program no signal; but some systems forbid perf_event_open to ordinary users.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "native/record/counter_files.h"

namespace tally::record {

class ClockEvents {
 public:
  static constexpr u64 kPeriod = 500'000;  // nanoseconds of CPU time

  // Follows the programs that this thread starts from now on, and all that they start.
  ClockEvents();

  bool is_allowed() const { return !rings_.empty(); }

  // Calls `visit(thread, address)` for each new sample outside a system call.
  void drain(const std::function<void(u32, u64)>& visit);

 private:
  std::vector<Descriptor> events_;
  std::vector<std::unique_ptr<SharedPages>> rings_;
};

}  // namespace tally::record
