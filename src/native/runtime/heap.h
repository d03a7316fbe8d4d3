// Follows the calls of allocators, for --heap.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// At the first instruction of one of their functions.
void enter_allocator(Thread& thread, const Registers& registers, abi::Allocator shape);

// The frame of Thread::allocation has closed. If it has not returned, an exception has left it.
void leave_allocator(Thread& thread, bool has_returned, u64 result);

// For a forked child, whose parent has counted them. The caller holds the Lock.
void forget_live_blocks();

}  // namespace tally::runtime
