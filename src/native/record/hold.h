// A running thread's counters do not agree with each other while they are being read. tally sends programs no signals,
// so it cannot stop a thread anywhere; but it can keep one at the end of its next system call.
#pragma once

#include <memory>
#include <vector>

#include "native/record/counter_files.h"

namespace tally::record {

// Keeps the threads of these files for as long as it lives. One that makes no system call soon runs on.
class Hold {
 public:
  explicit Hold(const std::vector<std::shared_ptr<CounterFile>>& files);
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold();

 private:
  std::vector<std::unique_ptr<SharedPages>> windows_;
};

}  // namespace tally::record
