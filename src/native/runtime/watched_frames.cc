#include "native/runtime/watched_frames.h"

#include "native/runtime/frames.h"
#include "native/runtime/heap.h"
#include "native/runtime/modules.h"
#include "native/runtime/regions.h"

namespace tally::runtime {

void unmark_frames(Thread& thread) {
  for (abi::Node*& node : thread.marked) {
    if (node != nullptr) node->sp &= ~kMark;
    node = nullptr;
  }
}

void mark_frames(Thread& thread) {
  const u32 frames[] = {thread.allocation.sp != 0 ? open_frame_at(thread, thread.allocation.sp) : 0,
                        thread.regions != nullptr ? innermost_region_frame(thread) : 0};
  for (int i = 0; i < 2; i++) {
    if (frames[i] == 0) continue;
    thread.marked[i] = &thread.window->node(frames[i]);
    thread.marked[i]->sp |= kMark;
  }
}

u32 open_frame_at(const Thread& thread, u64 sp) {
  const Window& window = *thread.window;
  for (u32 node = thread.header().node; node != window.root; node = outer_of(window.node(node))) {
    if (window.node(node).sp == sp && is_function(window.node(node))) return node;
  }
  return 0;
}

void follow_watched_frames(Thread& thread, const FrameChange& change) {
  if (!process().watches_frames) return;
  if (const u64 sp = thread.allocation.sp; sp != 0) {
    const bool has_returned = change.is_return && change.rsp == sp;
    if (has_returned || open_frame_at(thread, sp) == 0) leave_allocator(thread, has_returned, change.result);
  }
  if (thread.regions == nullptr && !thread.has_changed_stack) return;
  const Module* module = change.destination != 0 ? known_module_at(change.destination) : nullptr;
  const bool is_in_copy = module != nullptr && module->is_in_copy(change.destination);
  follow_function_regions(thread, change.rsp, is_in_copy ? change.destination : 0);
}

}  // namespace tally::runtime
