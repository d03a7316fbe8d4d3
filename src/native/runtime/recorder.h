// The recorded process's side of abi/protocol.h.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Closes the connection, and returns the region's file, or a negative number.
i64 report_start(int connection, abi::Answer& answer);

bool is_recorder_there();

// Puts the rewritten library in the place of the open `file`, if there is one.
void substitute_library(Thread& thread, i64 file);

// Whether the path is a link in /proc to the rewritten file that this process runs.
bool names_own_program(i64 folder, const char* path);

// Does the exec in `registers`, with the rewritten program. Returns false if the system call should run as it is.
bool exec_rewritten(Thread& thread, Registers& registers);

}  // namespace tally::runtime
