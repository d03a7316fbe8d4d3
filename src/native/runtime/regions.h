// Regions: those of tally.h, and calls of the functions that --region names. Under the stand-in for valgrind, those
// functions toggle collection instead.
//
// `place` is where in the copy the thread stands; 0 if it is outside every block, as in a system call. The caller of
// these does not hold the Lock, unless that is said.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

void begin_region(Thread& thread, const char* name, u64 place);
void end_region(Thread& thread, u64 place);
void toggle_collection(Thread& thread, u64 place);
// For a thread that exits.
void end_all_regions(Thread& thread);

// At the first instruction of a function that --region names.
void begin_function_region(Thread& thread, const Registers& registers);
// Ends the regions whose frames have closed, and goes on with those of a fiber that has been resumed.
void follow_function_regions(Thread& thread, u64 rsp, u64 place);
// The node of the innermost open call that is a region; 0 if there is none.
u32 innermost_region_frame(const Thread& thread);

// For a Thread that a new thread takes over. The caller holds the Lock.
void drop_open_regions(Thread& thread);
// A forked child stays in its parent's regions, but needs windows of its own. The caller of the first holds the Lock.
void forget_region_windows(Thread& thread);
void enter_open_regions(Thread& thread, u64 place);

}  // namespace tally::runtime
