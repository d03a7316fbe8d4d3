// The stacks that no thread is running on: fibers and coroutines that have yielded. The caller holds the Lock.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// A switch may come back a little deeper than it left.
constexpr u64 kSlack = 256;

// The innermost context whose frames lie around `sp`, or null.
Context* find_context(u64 sp);

// Keeps a copy of `count` frames. Past the limit, the context that has waited longest is dropped.
void store_context(Context context, const StackFrame* frames);

// Copies the frames out, and forgets the context.
Context take_context(Context& context, StackFrame* frames);

}  // namespace tally::runtime
