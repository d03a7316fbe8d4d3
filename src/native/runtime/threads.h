#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Makes GS point at a window of this thread's own. The caller holds the Lock.
Thread& attach_thread();
// Gives a forked child a ledger and an arena of its own. The caller holds the Lock.
void become_child();

// Diverts a clone, fork or vfork to tally_clone, which ends in after_clone().
void before_clone(Thread& thread, Registers& registers);
void after_clone(Thread& thread, Registers& registers);

// The process is about to end or exec: notes what is known of its threads. The second undoes the first.
void note_ending(Thread& thread);
void note_going_on();

[[noreturn]] void refuse_gs();

}  // namespace tally::runtime
