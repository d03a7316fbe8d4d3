// The frames that are open in one task, or in one run of an interrupt handler.
#pragma once

#include <vector>

#include "guest_plugin/call_tree.h"
#include "guest_plugin/code.h"

namespace tally::guest {

constexpr u64 kNoAddress = ~u64{0};

// A thread, task or interrupt: the owner of a tree, and of tracks in the timeline.
struct Context {
  Context(Book& book, ThreadKind kind, const Function* function, u64 id);

  ContextRow& row;
  u32 index;
  std::vector<u32> free_lanes;
  u32 lanes = 0;
};

struct OpenFrame {
  const Function* function;
  u32 node;
  u64 return_address;  // kNoAddress in the bottom frame
  u64* returns;        // of the call that opened it
  u64 serial;          // tells it from other frames that have been at its depth
};

class CallStack {
 public:
  // A folded stack is followed as usual, but its weight goes to one frame.
  CallStack(Book& book, CallTree& tree, const CpuRow& cpu, Context& context, bool is_folded);

  size_t depth() const { return frames_.size(); }
  const OpenFrame& top() const { return frames_.back(); }
  const OpenFrame& operator[](size_t index) const { return frames_[index]; }
  u32 lane() const { return lane_; }

  void push(const Function& function, bool is_call, u64 return_address, u64* returns, u64 serial) {
    const u32 parent = frames_.empty() ? root_ : top().node;
    if (frames_.size() == frames_.capacity() && !grow()) [[unlikely]] {
      return replace_top(function, is_call);
    }
    frames_.push_back({&function, kNone, return_address, returns, serial});
    open_top(parent, is_call);
  }

  void pop() {
    frames_.pop_back();
    add_event(EventKind::leave);
  }

  void replace_top(const Function& function, bool is_call) {
    add_event(EventKind::leave);
    frames_.back().function = &function;
    open_top(frames_.size() > 1 ? frames_.end()[-2].node : root_, is_call);
  }

  void pop_to(size_t depth);

  // A new stack is suspended.
  void suspend();
  void resume();
  // Ends the stack, and with it the run of an interrupt.
  void close();
  // Starts the timeline of a forked child with the frames that it inherits.
  void announce_frames();

 private:
  void open_top(u32 parent, bool is_call) {
    OpenFrame& frame = frames_.back();
    frame.node = tree_.child(parent, frame.function->index);
    tree_[frame.node].calls += is_call ? 1 : 0;
    add_event(EventKind::enter, frame.function->index);
  }

  void add_event(EventKind kind, u32 function = 0) {
    if (lane_ != kNone) [[unlikely]] {
      book_.add_event(lane_, {cpu_.clock, function, kind});
    }
  }

  bool grow();

  Book& book_;
  CallTree& tree_;
  const CpuRow& cpu_;
  Context& context_;
  u32 root_;
  std::vector<OpenFrame> frames_;
  u32 lane_ = kNone;
  bool is_running_ = false;
  u64 resumed_at_ = 0;
  u64 cost_ = 0;
};

}  // namespace tally::guest
