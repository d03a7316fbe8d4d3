// The frames that are open in one task, or in one run of an interrupt handler.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "guest_plugin/code.h"

namespace tally::guest {

constexpr u64 kNoAddress = ~u64{0};

// A node of a calling-context tree. A context's root has no row.
struct Node {
  const Function* function = nullptr;
  NodeRow* row = nullptr;
  u32 index = kNone;
  const Node* parent = nullptr;
  Node* first_child = nullptr;
  Node* sibling = nullptr;
};

// A thread, task or interrupt: the owner of a tree, and of tracks in the timeline.
struct Context {
  Context(Book& book, ThreadKind kind, const Function* function, u64 id);

  ContextRow& row;
  u32 index;
  Node root;
  std::deque<Node> nodes;
  std::vector<u32> free_lanes;
  u32 lanes = 0;
};

struct OpenFrame {
  const Function* function;
  Node* node;
  u64 return_address;  // kNoAddress in the bottom frame
  u64* returns;        // of the call that opened it
  u64 serial;          // tells it from other frames that have been at its depth
};

// What the stacks of one CPU share.
struct StackHost {
  Book& book;
  const Function& folded;
  const CpuRow& cpu;
  std::array<Node*, 4096> recent_nodes{};  // by a hash of their parent and function
};

class CallStack {
 public:
  // A folded stack is followed as usual, but its weight goes to one frame.
  CallStack(StackHost& host, Context& context, bool is_folded);

  size_t depth() const { return frames_.size(); }
  const OpenFrame& top() const { return frames_.back(); }
  const OpenFrame& operator[](size_t index) const { return frames_[index]; }
  u32 lane() const { return lane_; }

  void push(const Function& function, bool is_call, u64 return_address, u64* returns, u64 serial) {
    if (frames_.size() == kMaxFrames) return push_past_limit(function);
    frames_.push_back({&function, nullptr, return_address, returns, serial});
    open_top(is_call);
  }

  void pop() {
    frames_.pop_back();
    add_event(EventKind::leave);
  }

  void pop_to(size_t depth);
  void replace_top(const Function& function, bool is_call);

  // A new stack is suspended.
  void suspend();
  void resume();
  // Ends the stack, and with it the run of an interrupt.
  void close();
  // Starts the timeline of a forked child with the frames that it inherits.
  void announce_frames();

 private:
  static constexpr size_t kMaxFrames = 1 << 22;

  void open_top(bool is_call) {
    OpenFrame& frame = frames_.back();
    Node& parent = frames_.size() > 1 ? *frames_[frames_.size() - 2].node : *root_;
    Node*& recent = host_->recent_nodes[(parent.index * 0x9e5U + frame.function->index) % host_->recent_nodes.size()];
    if (recent == nullptr || recent->parent != &parent || recent->function != frame.function) {
      recent = &child(parent, *frame.function);
    }
    frame.node = recent;
    frame.node->row->calls += is_call ? 1 : 0;
    add_event(EventKind::enter, frame.function->index);
  }

  void add_event(EventKind kind, u32 function = 0) {
    if (lane_ != kNone) host_->book.add_event(lane_, {host_->cpu.clock, function, kind});
  }

  Node& child(Node& parent, const Function& function);
  void push_past_limit(const Function& function);

  StackHost* host_;
  Context* context_;
  Node* root_;
  std::vector<OpenFrame> frames_;
  u32 lane_ = kNone;
  bool is_running_ = false;
  u64 resumed_at_ = 0;
  u64 cost_ = 0;
};

}  // namespace tally::guest
