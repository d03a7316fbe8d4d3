// A window's calling-context tree. Nodes are named by their offsets in the window.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

inline abi::Node& node_at(Thread& thread, u32 node) { return thread.in_window<abi::Node>(node); }

// For a window with a new arena. The caller of these three holds the Lock.
void reset_tree(Thread& thread);
// 0 if the tree has no room for another.
u32 new_root(Thread& thread);
u32 child_of(Thread& thread, u32 parent, u32 frame);

}  // namespace tally::runtime
