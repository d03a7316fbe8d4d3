// The frames that are open in one task, or in one run of an interrupt handler.
//
// A tail call keeps its caller's frame. So if main calls a, a jumps to b and b returns, the stack goes from main;a to
// main;a;b and back to main. The frames a and b form a "run": they share a return address, and end together. Two rules
// keep a run short. A jump to a function that is already in the run goes back to that frame. An indirect jump from a
// frame that an indirect jump entered replaces that frame, as in an interpreter's dispatch.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "qemu/follow/call_tree.h"

namespace tally::guest {

constexpr u64 kNoAddress = ~u64{0};

// A thread, task, fiber or interrupt: the owner of call trees, and of tracks in the timeline.
class Context {
 public:
  Context(CounterFile& file, const ContextRow& identity, bool is_shared);

  ContextRow& row() { return row_; }
  // A context that several CPUs may run at the same time has a tree for each.
  CallTree& tree_on(const CpuRow& cpu);

  // Returns kNone if there is no timeline.
  u32 take_track();
  void return_track(u32 track) { free_tracks_.push_back(track); }

 private:
  CounterFile& file_;
  ContextRow& row_;
  bool is_shared_;
  std::map<const CpuRow*, CallTree> trees_;
  std::vector<u32> free_tracks_;
  u32 tracks_ = 0;
};

struct OpenFrame {
  const Function* function;
  u64 return_address;  // kNoAddress if no instruction called its run
  u64 sp;              // the stack pointer when its run was called
  u32 node;
  u32 site;
  u32 tail_calls;   // the frames below it in its run
  bool dispatched;  // an indirect jump entered it
  bool gives_way;   // the function that it jumps to takes its place
};

class CallStack {
 public:
  CallStack(CounterFile& file, Context& context);
  CallStack(const CallStack&) = delete;
  CallStack& operator=(const CallStack&) = delete;

  Context& context() const { return context_; }
  size_t depth() const { return end_ - frames_.data(); }
  const OpenFrame& top() const { return end_[-1]; }
  const OpenFrame& operator[](size_t index) const { return frames_[index]; }
  const OpenFrame& start_of_run() const { return *(&top() - top().tail_calls); }
  std::span<const OpenFrame> all() const { return {frames_.data(), end_}; }
  u32 track() const { return track_; }
  bool returns_by(const Transfer& transfer, u64 sp) const {
    return top().return_address == transfer.return_address && (top().sp == sp || !transfer.checks_stack);
  }
  bool has_open_calls() const { return depth() > top().tail_calls + 1; }

  void call(const FrameEntry& entry, u64 return_address, u64 sp);
  void tail_call(const FrameEntry& entry);
  // Puts a function in the place of the innermost run, which has returned to it rather than to its caller.
  void replace_run(const FrameEntry& entry);
  void pop_to(size_t kept);
  void pop_run() { pop_to(depth() - 1 - top().tail_calls); }

  // Does the commonest cases of those three quickly. Returns false if it has done nothing.
  template <Transfer::Kind kKind, bool kSearches>
  [[gnu::always_inline]] bool try_repeat(const Transfer& transfer, u64 sp);

  // For the child of a fork, whose stack is a copy that lies `shift` bytes from the original.
  void inherit(std::span<const OpenFrame> frames, u64 shift);
  // For a slot in a table of trap vectors.
  void let_top_give_way() { end_[-1].gives_way = true; }
  // For start-up code, which sets its stack pointer after it has begun.
  void move_to_stack(u64 sp);

  // A new stack is suspended.
  void resume(CpuRow& cpu);
  void suspend();
  // Ends the stack, and with it the run of an interrupt.
  void close();
  // Counting starts now, at --from or in the child of a fork, and these frames are already open.
  void restart_counting();

 private:
  std::span<OpenFrame> open_frames() { return {frames_.data(), end_}; }
  bool is_replaced_by(const FrameEntry& entry) const {
    return top().gives_way || (top().dispatched && entry.by_pointer);
  }
  OpenFrame tail_frame(const FrameEntry& entry, u32 node) const {
    return {entry.function, top().return_address, top().sp,         node,
            entry.site,     top().tail_calls + 1, entry.by_pointer, entry.function->is_stub};
  }
  void make_room();
  void push(const OpenFrame& frame, const FrameEntry& entry);
  void open_top(const FrameEntry& entry);
  void add_event(EventKind kind, u32 function = 0);

  OpenFrame* end_;        // of the open frames
  OpenFrame* quick_end_;  // try_repeat() works only below here, and so never where there is a timeline
  CallTree* tree_ = nullptr;
  NodeRow* nodes_;
  std::vector<OpenFrame> frames_;
  u32 track_;
  CounterFile& file_;
  Context& context_;
  CpuRow* cpu_ = nullptr;  // null while it is suspended
  u64 time_ = 0;           // of its last event
  u64 resumed_at_ = 0;
  u64 cost_ = 0;
  bool is_counted_run_ = false;  // it is among the context's `started`
};

template <Transfer::Kind kKind, bool kSearches>
inline bool CallStack::try_repeat(const Transfer& transfer, u64 sp) {
  if (end_ >= quick_end_) [[unlikely]]
    return false;
  OpenFrame& from = end_[-1];
  const FrameEntry& entry = transfer.entry;
  if constexpr (kKind == Transfer::Kind::ret) {
    if (!returns_by(transfer, sp)) [[unlikely]]
      return false;
    if (from.tail_calls > 0) [[unlikely]] {
      end_ -= from.tail_calls;
    }
    end_--;
    return true;
  }
  if constexpr (kKind == Transfer::Kind::call) {
    const u32 node = tree_->known_child<kSearches>(from.node, transfer);
    if (node == kNone) return false;
    *end_++ = {entry.function, transfer.return_address, sp, node, entry.site, 0, false, entry.function->is_stub};
    nodes_[node].calls++;
    return true;
  }
  for (const OpenFrame* frame = &from - from.tail_calls; frame != end_; frame++) {
    if (frame->function == entry.function) return false;
  }
  if (!is_replaced_by(entry)) {
    const u32 node = tree_->known_child<kSearches>(from.node, transfer);
    if (node == kNone) return false;
    *end_++ = tail_frame(entry, node);
    nodes_[node].calls += entry.is_call ? 1 : 0;
  } else {
    const u32 node = depth() > 1 ? tree_->known_child(end_[-2].node, entry.function->index, from.site) : kNone;
    if (node == kNone) return false;
    from.function = entry.function;
    from.node = node;
    from.gives_way = entry.function->is_stub || entry.is_resolver;
    nodes_[node].calls += entry.is_call ? 1 : 0;
  }
  return true;
}

}  // namespace tally::guest
