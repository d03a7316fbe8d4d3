// Call stacks. All of these do nothing in a process that keeps none.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// The caller of these holds the Lock.
void begin_thread_stacks(Thread& thread);
void begin_cloned_stacks(Thread& thread, const Registers& registers);
void keep_stacks_after_fork(Thread& thread);
void note_thread_name(Thread& thread);

struct SuspendedStack {
  i64 clock;
  i32 unclocked;
  u32 node;
  u32 top : 30;
  bool had_switched : 1;
  bool was_in_routine : 1;
  u32 thread_serial;
};
// `context` is the address of the signal's ucontext. `unclocked` instructions have run that are not yet on the clock.
SuspendedStack suspend_for_signal(Thread& thread, u64 context, u64 rsp, i64 unclocked, bool is_in_routine);
void resume_after_signal(Thread& thread, const SuspendedStack& saved, u64 context, bool is_at_same_place, u64 rsp,
                         u64 rip);

// The cases that frames.S leaves over. These take the Lock. `sp` is where the return address is.
void enter_frame(Thread& thread, u64 sp, u32 frame);
void leave_frame(Thread& thread, u64 sp);
// Control goes on at `address` with this rsp, by something other than a call or its return.
void land(Thread& thread, u64 rsp, u64 address);
void wait_for_ring(Thread& thread);

}  // namespace tally::runtime
