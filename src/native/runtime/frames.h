// Opening and closing frames, in the cases that generated code and frames.S leave over. All of these do nothing in a
// process that keeps no stacks.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Added to the `sp` of a frame whose end the runtime must see; see watched_frames.h.
constexpr u64 kMark = 1;

inline bool is_function(const abi::Node& node) { return node.frame >= TALLY_PROGRAM_AREA; }

// The frame that was innermost before this one opened.
inline u32 outer_of(const abi::Node& node) { return is_function(node) ? node.parent() : node.returns_to; }

// What is at an address, as far as stacks go.
struct Destination {
  u32 frame = 0;  // 0 for code that keeps no stacks
  bool is_entry = false;
  bool is_door = false;  // the code there finds its frame itself
  u32 resumed_site = 0;
};
Destination destination_at(u64 address);

// Functions that jump into each other's bodies run in one frame.
bool is_same_unit(u32 frame, u32 other_frame);

// How control comes to a destination.
struct Way {
  u32 site = 0;
  bool has_switched = false;  // rsp may be on another stack
  bool is_indirect = false;
};

// Adds instructions to the innermost frame and to the clock.
void charge(Thread& thread, i64 instructions);

// These take the Lock if they need it. `sp` is where the return address is.
void open_frame(Thread& thread, u64 sp, u32 key, u32 bucket, bool is_tail_call);
void close_frame(Thread& thread, u64 sp);
void follow_link(Thread& thread, u64 rsp, u32 link);
// For a door, at the start of a function or at a landing pad.
void come_from_outside(Thread& thread, u64 rsp, u64 address);
void wait_for_ring_room(Thread& thread);

// The caller of the rest holds the Lock.

// Control goes on at `destination` with this rsp, by something other than a call or its return.
void arrive(Thread& thread, u64 rsp, const Destination& destination, Way way);
// The function of the innermost frame goes on as its original, which will not close that frame.
void abandon_frame(Thread& thread, u64 rsp, u32 frame, bool is_at_entry);

// Lists the frames from the outermost to `node`.
void save_frames(Thread& thread, Vector<SavedFrame>& frames, u32 node);
// Gives the thread a tree of its own in its window, in which the frames in Thread::frames are open.
void begin_stacks_with_saved_frames(Thread& thread);
// For a thread that changes between windows of its own: the first before the change, the second after it.
void put_frames_aside(Thread& thread);
void take_frames_up(Thread& thread);
// For the child of a clone, which starts in the middle of a function.
void begin_on_new_stack(Thread& thread, u64 rsp, u64 address);
void note_thread_name(Thread& thread);

// `context` is the address of the signal's ucontext. The second returns whether that frame was open.
void open_signal_frame(Thread& thread, u64 context);
bool close_signal_frame(Thread& thread, u64 context);

}  // namespace tally::runtime
