#include "guest_plugin/call_stack.h"

#include <algorithm>

namespace tally::guest {

Context::Context(Book& book, ThreadKind kind, const Function* function, u64 id)
    : row(book.append(book.ledger().contexts, {kind, function != nullptr ? function->index : kNone, id})),
      index(book.ledger().contexts.index_of(row)) {}

CallStack::CallStack(StackHost& host, Context& context, bool is_folded)
    : host_(&host), context_(&context), root_(&context.root) {
  Book& book = host.book;
  frames_.reserve(16);
  if (context.row.kind == ThreadKind::interrupt) context.row.started++;
  if (is_folded) {
    root_ = &child(*root_, host.folded);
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

Node& CallStack::child(Node& parent, const Function& function) {
  if (parent.function == &host_->folded) return parent;
  for (Node* node = parent.first_child; node != nullptr; node = node->sibling) {
    if (node->function == &function) return *node;
  }
  auto& table = host_->book.ledger().nodes;
  if (&function != &host_->folded && table.size >= std::min<u64>(host_->book.request().numbers.max_nodes, kMaxNodes)) {
    host_->book.increment(host_->book.status().folded_calls);
    return child(parent, host_->folded);
  }
  NodeRow& row = host_->book.append(table, {0, 0, parent.index, function.index, context_->index});
  parent.first_child =
      &context_->nodes.emplace_back(Node{&function, &row, table.index_of(row), &parent, nullptr, parent.first_child});
  return *parent.first_child;
}

// Only calls that never return get this deep.
void CallStack::push_past_limit(const Function& function) {
  host_->book.increment(host_->book.status().folded_calls);
  replace_top(function, true);
}

void CallStack::pop_to(size_t depth) {
  while (frames_.size() > depth) pop();
}

void CallStack::replace_top(const Function& function, bool is_call) {
  add_event(EventKind::leave);
  frames_.back().function = &function;
  open_top(is_call);
}

void CallStack::suspend() {
  if (!std::exchange(is_running_, false)) return;
  cost_ += host_->cpu.clock - resumed_at_;
  context_->row.open_node = frames_.empty() ? kNone : top().node->index;
  add_event(EventKind::suspend);
}

void CallStack::resume() {
  if (std::exchange(is_running_, true)) return;
  resumed_at_ = host_->cpu.clock;
  context_->row.open_node = kNone;
  add_event(EventKind::resume);
}

void CallStack::close() {
  pop_to(0);
  suspend();
  context_->row.open_node = kNone;
  if (lane_ != kNone) context_->free_lanes.push_back(lane_);
  ContextRow& row = context_->row;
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
