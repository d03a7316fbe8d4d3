// Under `record`: putting a position-independent program where it would be if it ran alone.
#pragma once

#include "native/runtime/initial_stack.h"
#include "native/runtime/state.h"

namespace tally::runtime {

// Maps the running program a second time, from `file`. Returns how far that moves it, or 0 if it stays.
i64 map_program_in_usual_place(i64 file, const InitialStack& stack);

// Runs in the second mapping. Removes the first, and tells the kernel the new addresses for /proc and core files.
void leave_first_place(const InitialStack& stack);

}  // namespace tally::runtime
