// A trampoline is a jump into the copy, written over the first bytes of an original function. Rewritten code needs
// none, so under `record` the original bytes stay as they are, for the program to read or checksum, until something
// appears that could call them: generated code, a module that was left out, or a stack that was laid out by hand.
// The caller holds the Lock.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// For all modules, now and later.
void want_trampolines();
void install_trampolines(Module& module);
// Those of the functions from `first` up to `end`. False if the code cannot be written.
bool remove_trampolines(const Module& module, u32 first, u32 end);

// For the child of a clone, which may be about to `ret` into a function whose address was put on its stack.
void notice_stack_made_by_hand(u64 rsp, u64 address);
// From now on a forked child can tell that it is one, though the runtime did not see the fork.
void notice_unseen_forks();

}  // namespace tally::runtime
