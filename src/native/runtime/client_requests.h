// What a program asks of tally through tally.h, or of valgrind through callgrind.h and cachegrind.h.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// rax points at the request's code and arguments, and rdx gets its result.
void serve_client_request(Thread& thread, Registers& registers);

// The stand-in for valgrind is not the program's parent, so the process waits for its files to be written.
void finish_stand_in(Thread& thread);

}  // namespace tally::runtime
