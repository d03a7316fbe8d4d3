#include "qemu/plugin/call_stack.h"

#include <algorithm>

namespace tally::guest {
namespace {

constexpr size_t kFirstFrames = 16;
constexpr size_t kMaxFrames = 1 << 22;  // only calls that never return get this deep

}  // namespace

Context::Context(Book& book, ThreadKind kind, const Function* function, u64 id)
    : row(book.append(book.ledger().contexts, {kind, function != nullptr ? function->index : kNone, id})),
      index(book.ledger().contexts.index_of(row)) {}

CallStack::CallStack(Book& book, CallTree& tree, const CpuRow& cpu, Context& context, bool is_folded)
    : book_(book), tree_(tree), cpu_(cpu), context_(context), root_(CallTree::root_of(context.index)) {
  frames_.reserve(kFirstFrames);
  if (context.row.kind == ThreadKind::interrupt) context.row.started++;
  if (is_folded) {
    root_ = tree.child(root_, kFoldedFunction);
    book.increment(book.status().folded_contexts);
  }
  if (!book.request().numbers.trace || is_folded) return;
  if (context.free_lanes.empty()) {
    auto& lanes = book.ledger().lanes;
    lane_ = lanes.index_of(book.append(lanes, {context.index, context.lanes++}));
  } else {
    lane_ = context.free_lanes.back();
    context.free_lanes.pop_back();
  }
}

void CallStack::push(const Function& function, bool is_call, u64 return_address, EdgeRow* returns, u64 serial) {
  if (frames_.size() >= kMaxFrames) {
    book_.increment(book_.status().folded_calls);
    return replace_top(function, is_call);
  }
  frames_.push_back({&function, kNone, return_address, returns, serial});
  open_top(is_call);
}

void CallStack::pop_to(size_t depth) {
  for (; frames_.size() > depth; frames_.pop_back()) add_event(EventKind::leave);
}

void CallStack::replace_top(const Function& function, bool is_call) {
  add_event(EventKind::leave);
  frames_.back().function = &function;
  open_top(is_call);
}

void CallStack::open_top(bool is_call) {
  OpenFrame& frame = frames_.back();
  frame.node = tree_.child(parent_of_top(), frame.function->index);
  tree_[frame.node].calls += is_call ? 1 : 0;
  add_event(EventKind::enter, frame.function->index);
}

void CallStack::add_event(EventKind kind, u32 function) {
  if (lane_ != kNone) book_.add_event(lane_, {cpu_.clock, function, kind});
}

void CallStack::suspend() {
  if (!std::exchange(is_running_, false)) return;
  cost_ += cpu_.clock - resumed_at_;
  context_.row.open_node = frames_.empty() ? kNone : top().node;
  add_event(EventKind::suspend);
}

void CallStack::resume() {
  if (std::exchange(is_running_, true)) return;
  resumed_at_ = cpu_.clock;
  context_.row.open_node = kNone;
  add_event(EventKind::resume);
}

void CallStack::close() {
  pop_to(0);
  suspend();
  context_.row.open_node = kNone;
  if (lane_ != kNone) context_.free_lanes.push_back(lane_);
  ContextRow& row = context_.row;
  if (row.finished == row.started) return;
  row.least = row.finished++ == 0 ? cost_ : std::min(row.least, cost_);
  row.greatest = std::max(row.greatest, cost_);
  row.total += cost_;
}

void CallStack::announce_frames() {
  for (const OpenFrame& frame : frames_) add_event(EventKind::enter, frame.function->index);
  if (!is_running_) add_event(EventKind::suspend);
}

}  // namespace tally::guest
