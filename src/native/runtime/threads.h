// The birth and death of threads and processes.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Makes GS point at a window of this thread's own, for a thread whose start the runtime did not see. Null if there is
// no room for one. The caller of these four holds the Lock.
Thread* attach_thread();
// For a child that code which is not rewritten has forked.
void become_child_unseen();
// Threads with windows, for a sandbox in which none can be made.
void make_spare_threads(u32 count);
// The thread goes on in another window, with the frames in Thread::frames.
void move_to_window(Thread& thread, Window& window);

// Does the clone, fork or vfork in `registers`. Returns the registers to go on with, which move if the stack does.
Registers* clone(Thread& thread, Registers& registers);
// For the system calls `exit` and `exit_group`.
void before_exit(Thread& thread, const Registers& registers);

// The process is about to end or exec: notes that, and what is known of its threads. The second undoes the first.
void note_ending(Thread& thread, abi::ProcessRecord::State state, u32 end = 0);
void note_going_on(Thread& thread);

}  // namespace tally::runtime
