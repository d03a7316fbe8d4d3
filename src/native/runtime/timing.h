// Counts and times the program's system calls, for --time. Without that option all of these do nothing.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// On the thread itself.
void begin_timing(Thread& thread);
void end_timing(Thread& thread);

// Just before and just after a system call. The caller of the first does not hold the Lock.
void begin_call(Thread& thread, const Registers& registers);
void end_call(Thread& thread, const Registers& registers);
// The call is not made now, and will begin again.
void cancel_call(Thread& thread);

// A handler runs in the middle of a call. `context` tells one signal's frame from another's.
void interrupt_call(Thread& thread, u64 context);
void resume_call(Thread& thread, u64 context);

// While this lives, the thread's time is tally's own, and is charged to nothing.
class OwnTime {
 public:
  explicit OwnTime(Thread& thread);
  OwnTime(const OwnTime&) = delete;
  OwnTime& operator=(const OwnTime&) = delete;
  ~OwnTime();

 private:
  Thread& thread_;
};

}  // namespace tally::runtime
