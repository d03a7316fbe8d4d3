// The counter file of a stand-alone copy, which is a real file with a name. The caller holds the Lock.
#pragma once

#include "native/runtime/initial_stack.h"

namespace tally::runtime {

// Reads TALLY_OUTPUT and TALLY_KEEP_ARGUMENTS.
void choose_output(const InitialStack& stack);
// Creates the process's file, and its record in it.
void open_output();
// Makes the file this long. False under `record`, whose files have a fixed size, and if the disk has no room.
bool grow_output(u64 pages);

// For a SIGBUS. If the address is a counter that the disk has no room for, makes its page private and returns true.
bool recover_from_full_disk(u64 address);

}  // namespace tally::runtime
