// --heap needs the result of each call of an allocator, and --region the end of each call of its functions. Such a call
// may end by `ret`, after any number of tail calls, or by an exception. All of those compare rsp with the frame's `sp`,
// and leave a mismatch to the runtime. So a watched frame's `sp` is made wrong by kMark while the program runs, and
// right again for as long as the runtime looks at frames.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

void unmark_frames(Thread& thread);
void mark_frames(Thread& thread);

// The innermost open frame whose return address is at `sp`; 0 if there is none.
u32 open_frame_at(const Thread& thread, u64 sp);

// A transfer that may have closed frames.
struct FrameChange {
  u64 rsp = 0;
  u64 destination = 0;  // if its arrival has been counted
  bool is_return = false;
  u64 result = 0;
};
void follow_watched_frames(Thread& thread, const FrameChange& change);

}  // namespace tally::runtime
