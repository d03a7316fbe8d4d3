// Finds and makes the nodes of a window's tree; abi/call_tree.h explains its shape. Only the window's own thread does
// this, so the Lock is needed only for more memory.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// The second remembers the answer, and so is for the window's own thread.
CallFacts find_facts(const Window& window, u32 key);
const CallFacts& facts_of(Window& window, u32 key);
bool has_node_room(const Window& window, u32 count);

// The caller of the rest holds the Lock; that of child_for_call() only if there is no room for a few more nodes.
bool reserve_nodes(Window& window, u32 count);
// 0 if there is no room for it.
u32 make_root(Window& window);

// Where there is no room, these give a node that stands for lost frames.
u32 child_for_call(Window& window, u32 parent, u32 key, u32 bucket);
// The result may be an alias.
u32 child_for_tail_call(Window& window, u32 parent, u32 key, u32 bucket);
// For a frame that no code of the copy opens, or that comes from another tree.
u32 child_for_frame(Window& window, u32 parent, u32 site, u32 frame, u32 flags);

}  // namespace tally::runtime
