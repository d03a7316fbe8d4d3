// The targets of indirect transfers. The caller holds the Lock.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Gives the site a slot for a target that it has not seen, and returns the slot's offset.
u32 add_target(Thread& thread, u32 site, u64 address);

// Records that control left the copy at `address` by no edge (+1), or came to it by none (-1).
void note_interruption(Thread& thread, u64 address, i64 change);
// The same for a place in the copy, or for none if it is 0, and charges what has run of its block or takes that back.
// Returns those instructions. The caller does not hold the Lock.
i32 cross(Thread& thread, u64 place, i64 change);

// Counts an arrival at an original address that comes by no edge, as a signal handler's does. Returns where to go.
u64 enter_by_no_edge(Thread& thread, u64 address, u64 rsp, bool has_switched = false);

// Any other value than an original return address comes back as it is. The caller need not hold the Lock.
u64 return_address_in_copy(u64 address);

// The one FrameLink of this window from a site to the entry of a function; 0 if there is no room for it.
u32 link_to_entry(Window& window, const abi::FrameLink& link);

// No thread may use what it has learned of this range again.
void forget_targets(u64 begin, u64 end);
void forget_targets(Window& window, u64 begin, u64 end);

}  // namespace tally::runtime
