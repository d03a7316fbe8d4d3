// The frames that are open in one task, or in one run of an interrupt handler.
#pragma once

#include <vector>

#include "qemu/plugin/call_tree.h"
#include "qemu/plugin/code.h"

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
  EdgeRow* returns;    // of the call that opened it, if an instruction did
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

  void push(const Function& function, bool is_call, u64 return_address, EdgeRow* returns, u64 serial);
  void pop_to(size_t depth);
  void pop() { pop_to(depth() - 1); }
  void replace_top(const Function& function, bool is_call);

  // The same for a stack with no timeline, where that takes no search and no memory.
  // They return the new innermost node, or kNone if they have done nothing.
  u32 try_push(u32 top_node, const Function& function, u64 return_address, EdgeRow* returns, u64 serial) {
    const u32 node = tree_.recent_child(top_node, function.index);
    if (node == kNone || frames_.size() == frames_.capacity()) return kNone;
    frames_.push_back({&function, node, return_address, returns, serial});
    tree_[node].calls++;
    return node;
  }

  u32 try_pop(u64 return_address) {
    if (top().return_address != return_address) return kNone;
    frames_.pop_back();
    return top().node;
  }

  u32 try_replace_top(const Function& function, bool is_call) {
    const u32 node = tree_.recent_child(parent_of_top(), function.index);
    if (node == kNone) return kNone;
    frames_.back().function = &function;
    tree_[node].calls += is_call ? 1 : 0;
    return frames_.back().node = node;
  }

  // A new stack is suspended.
  void suspend();
  void resume();
  // Ends the stack, and with it the run of an interrupt.
  void close();
  // Starts the timeline of a forked child with the frames that it inherits.
  void announce_frames();

 private:
  u32 parent_of_top() const { return frames_.size() > 1 ? frames_.end()[-2].node : root_; }
  void open_top(bool is_call);
  void add_event(EventKind kind, u32 function = 0);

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
