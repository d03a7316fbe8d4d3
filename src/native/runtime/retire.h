// When a program changes its own code, the copy no longer does what the original would. The affected functions are then
// retired: every way into their copies is led to their originals, which run uncounted, and the profile says so. The
// same serves for a whole process that cannot be counted any further.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// The program is about to change these addresses, or make them writable. This takes the Lock if it needs it.
void before_changing(u64 begin, u64 end, abi::Note::Cause cause);
// For a thread that has come to a retired function's copy.
void depart(Thread& thread, Registers& registers);

// The caller of these two holds the Lock.

// Generated code can make system calls that the runtime does not see. Returns whether the code at `target` looks like a
// stub for one, and retires the code that its first two arguments name, if any.
bool retire_for_generated_syscall(const Thread& thread, u64 target);
// Retires everything, and lets go of signals and GS. False if code cannot be written, and then nothing has changed.
bool detach(abi::Note::Cause cause);

}  // namespace tally::runtime
