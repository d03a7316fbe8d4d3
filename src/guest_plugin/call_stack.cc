#include "guest_plugin/call_stack.h"

#include <algorithm>

namespace tally::guest {

Context::Context(Book& book, ThreadKind kind, const Function* function, u64 id)
    : row(book.append(book.ledger().contexts, {kind, function != nullptr ? function->index : kNone, id})),
      index(book.ledger().contexts.index_of(row)) {}

CallStack::CallStack(Book& book, CallTree& tree, const CpuRow& cpu, Context& context, bool is_folded)
    : book_(book), tree_(tree), cpu_(cpu), context_(context), root_(CallTree::root_of(context.index)) {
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

// Only calls that never return reach the limit.
bool CallStack::grow() {
  constexpr size_t kFirstFrames = 16;
  constexpr size_t kMaxFrames = 1 << 22;
  if (frames_.size() >= kMaxFrames) {
    book_.increment(book_.status().folded_calls);
    return false;
  }
  frames_.reserve(std::max(2 * frames_.size(), kFirstFrames));
  return true;
}

void CallStack::pop_to(size_t depth) {
  while (frames_.size() > depth) pop();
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
