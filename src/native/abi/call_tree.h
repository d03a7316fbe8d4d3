// The calling-context tree in a thread's window: one node for each path of calls that the thread has taken.
//
// Window::node is the innermost open frame. A call finds its child of that node and makes it current; `ret` goes back.
// To find the child in one load, each call site has a fixed bucket in its function's nodes:
//
//     mov r11d, gs:[node]                       main ── bucket 0 ──> parse, called at line 10
//     mov r11d, gs:[r11 + bucket]                    └─ bucket 1 ──> parse, called at line 14 <─> report (line 20)
//     cmp gs:[r11], KEY_OF_THIS_SITE
//     jne search_the_bucket
//
// Children that share a bucket form a ring, and the bucket points at the one that was used last. A function with many
// sites has further buckets in extensions, which hang off its node as they are needed. Every node has the same shape,
// so the code is safe even if the current node is not that of the running function.
//
// Nodes are named by their offsets in the window. Offset 0 is all zeros, and so matches no key.
#pragma once

#include <cstddef>

#include "base/support/integers.h"
#include "native/abi/layout.h"

namespace tally::abi {

// A frame is its module's area plus the index of its function, and a call site is the area plus the index of its block.
// These frames are no function's.
constexpr u32 kRootFrame = 1;
constexpr u32 kSignalFrame = 2;  // its children are signal handlers, each of which starts a stack of its own
constexpr u32 kLostFrame = 3;    // stands for all calls that found no room for a node

constexpr u32 kBuckets = TALLY_BUCKETS_IN_NODE + 3 * TALLY_BUCKETS_IN_EXTENSION;

// A node's key says how its parent leads to it. It is one of:
//   a call site        a direct call or jump
//   a Site's offset    an indirect one, to the site's first target
//   a FrameLink's      any other
struct Node {
  // Marks a cell of the array that holds buckets instead of a node.
  static constexpr u32 kExtensionKey = 1;
  static constexpr u32 kSignalKey = 2;
  // A tail call that leads to a frame which exists already has an alias for a child. Its `returns_to` is that frame.
  static constexpr u32 kIsAlias = TALLY_KEY_IS_ALIAS;

  enum Flag : u32 {
    kIsTailCall = 1 << 0,
    kCameByIndirectJump = 1 << 1,
    kIsStub = 1 << 2,           // a PLT stub
    kCallerMaySwitch = 1 << 3,  // the calling function changes stacks, so this frame may be on another
    kIsRegion = 1 << 4,         // --region names its function
  };
  static constexpr u32 kFlags = 63;

  u32 key;
  u32 next;  // in the ring
  u32 parent_and_flags;
  u32 frame;
  u64 calls;
  u64 self;        // instructions
  u64 sp;          // while it is open: where its return address is
  u32 returns_to;  // its parent; after tail calls, the node from which the first of them was called
  u32 buckets[TALLY_BUCKETS_IN_NODE];
  u32 more;  // an extension, whose last word is again `more`

  u32 parent() const { return parent_and_flags & ~kFlags; }
  bool has(u32 any_of) const { return (parent_and_flags & any_of) != 0; }
};
static_assert(sizeof(Node) == 64 && offsetof(Node, sp) == TALLY_NODE_SP && offsetof(Node, more) == TALLY_NODE_MORE);

constexpr u32 kFirstNodes = (TALLY_FIRST_HEAP - TALLY_FIRST_NODES) / sizeof(Node);

constexpr u32 node_offset(u32 index) {
  return index < kFirstNodes ? TALLY_FIRST_NODES + index * sizeof(Node)
                             : TALLY_NODES + (index - kFirstNodes) * sizeof(Node);
}
constexpr u32 node_index(u32 offset) {
  return offset < TALLY_NODES ? (offset - TALLY_FIRST_NODES) / sizeof(Node)
                              : kFirstNodes + (offset - TALLY_NODES) / sizeof(Node);
}

// How many extensions to follow to a bucket, and where it is in the last.
constexpr u32 extensions_before(u32 bucket) {
  return (bucket + TALLY_BUCKETS_IN_EXTENSION - TALLY_BUCKETS_IN_NODE) / TALLY_BUCKETS_IN_EXTENSION;
}
constexpr u32 bucket_offset(u32 bucket) {
  return TALLY_NODE_BUCKETS + 4 * (bucket - extensions_before(bucket) * TALLY_BUCKETS_IN_EXTENSION);
}

// What one target of an indirect branch means for the stack. It lies in the window's heap.
struct FrameLink {
  enum Kind : u8 {
    call = TALLY_LINK_CALL,
    tail_call = TALLY_LINK_TAIL_CALL,
    // The rest are left to the runtime's C++.
    call_to_middle,
    to_entry,  // by a `ret`, or after a switch of stacks
    to_middle,
    to_uncounted,
    // These are only keys, for frames that no site opens or that come from another tree.
    restored_call,
    restored_tail_call,
  };

  u32 site;   // 0 if it is not known
  u32 frame;  // the function that holds the target
  i32 step_before;
  i32 step_after;
  u8 bucket;
  Kind kind;
  bool is_return;
  bool may_switch : 1;  // the site's function changes stacks
  bool is_indirect : 1;
  bool starts_program : 1;
  u32 resumed_site;  // the call whose return point is the target, if it is one
};
static_assert(offsetof(FrameLink, bucket) == TALLY_LINK_BUCKET && offsetof(FrameLink, kind) == TALLY_LINK_KIND);

constexpr bool is_in_heap(u32 offset) { return offset < TALLY_PROGRAM_AREA || offset >= TALLY_HEAP; }

// Says that from `clock` on, `node` was the innermost frame.
struct TraceEvent {
  // In place of a node's offset, with an argument in place of the clock.
  static constexpr u32 kThreadStart = 64;  // the thread's id
  static constexpr u32 kSwitch = 128;      // the number of the fiber that runs now; 0 is the thread's own stack
  static constexpr int kClockBits = 38;

  u64 node_in_cells : 26;
  u64 clock : kClockBits;
};

}  // namespace tally::abi
