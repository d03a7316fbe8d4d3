// The stacks that no thread is running on: fibers, coroutines and goroutines that have yielded. The caller holds the
// Lock.
#pragma once

#include "native/runtime/frames.h"

namespace tally::runtime {

// Its frames follow it, outermost first.
struct Context {
  Context* next_in_bucket;
  Context* newer;
  Context* older;
  u32 count;
  u32 tree;    // in which its nodes are; 0 if they must be found again
  u32 base;    // the node under which they hang
  u32 number;  // for timelines
  u32 twins;   // how many more with the same frames at the same places it stands for

  SavedFrame* frames() { return reinterpret_cast<SavedFrame*>(this + 1); }
};

// Keeps a copy of `context.count` frames. Past the limit, the context that has waited longest is dropped.
void store_context(const Context& context, const SavedFrame* frames);
// Forgets it, now that its frames are open again.
void resume_context(Context& context);
u32 new_context_number();

struct Match {
  Context* context = nullptr;
  u32 count = 0;             // of its frames that are still open
  i64 shift = 0;             // by which its stack has moved
  bool is_verified = false;  // by the return addresses on the stack
};
// The context in which control goes on, with this rsp.
Match find_context(Window& window, u64 rsp, const Destination& destination);
// The same test for frames that are in no context.
Match match_frames(Window& window, const SavedFrame* frames, u32 count, u64 rsp, const Destination& destination);
// The context whose innermost return address is at `sp`.
Match find_context_waiting_at(Window& window, u64 sp);

// Whether the word at `sp` is the return address of a call from this site. True if the site is no call.
bool holds_return_address(Window& window, u32 site, u64 sp);

}  // namespace tally::runtime
