// The targets of indirect transfers. The caller holds the Lock.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Where a transfer to `address` goes, as a slot with no count. `from` is the module that makes it.
abi::Slot resolve(u64 address, abi::SiteKind kind, const Module* from);

// Gives the site a slot for a target that it has not seen, and returns the slot's offset.
u32 add_target(Thread& thread, u32 site, u64 address);

// Records that control left the copy at `address` by no edge (+1), or came to it by none (-1).
void note_interruption(Thread& thread, u64 address, i64 change);

// No thread may use what it has learned of this range again.
void forget_targets(u64 begin, u64 end);

}  // namespace tally::runtime
