// Starting the next program, as rewritten code.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// For an execve or execveat.
void before_exec(Thread& thread, Registers& registers);
void after_failed_exec(Thread& thread);

// Runs the same program from its start, with code that meets these wishes. Returns only if that cannot be done.
void start_again(Thread& thread, Registers& registers, u32 wishes);

}  // namespace tally::runtime
