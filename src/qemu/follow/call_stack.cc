#include "qemu/follow/call_stack.h"

#include <algorithm>
#include <utility>

namespace tally::guest {
namespace {

constexpr size_t kFirstFrames = 16;
constexpr size_t kMaxFrames = 1 << 22;  // only calls that never return get this deep

}  // namespace

Context::Context(CounterFile& file, const ContextRow& identity, bool is_shared)
    : file_(file), row_(file.append(file.counters().contexts, identity)), is_shared_(is_shared) {}

CallTree& Context::tree_on(const CpuRow& cpu) {
  const CpuRow* key = is_shared_ && file_.is_parallel() ? &cpu : nullptr;
  return trees_.try_emplace(key, file_, file_.counters().contexts.index_of(row_)).first->second;
}

u32 Context::take_track() {
  if (!free_tracks_.empty()) {
    const u32 track = free_tracks_.back();
    free_tracks_.pop_back();
    return track;
  }
  const Request::Numbers& request = file_.request().numbers;
  if (!request.trace || tracks_ >= request.max_contexts) return kNone;
  Counters& counters = file_.counters();
  return counters.tracks.index_of(file_.append(counters.tracks, {counters.contexts.index_of(row_), tracks_++}));
}

CallStack::CallStack(CounterFile& file, Context& context)
    : nodes_(file.counters().nodes.rows), track_(context.take_track()), file_(file), context_(context) {
  end_ = frames_.data();
  make_room();
  is_counted_run_ = context.row().kind == ThreadKind::interrupt;
  if (is_counted_run_) context.row().figures.started++;
}

void CallStack::make_room() {
  const size_t open = depth();
  frames_.resize(std::max(2 * open, kFirstFrames));
  end_ = frames_.data() + open;
  quick_end_ = track_ == kNone ? frames_.data() + frames_.size() : frames_.data();
}

void CallStack::push(const OpenFrame& frame, const FrameEntry& entry) {
  if (depth() == frames_.size()) make_room();
  *end_++ = frame;
  open_top(entry);
}

void CallStack::call(const FrameEntry& entry, u64 return_address, u64 sp) {
  if (depth() >= kMaxFrames) {
    file_.note(kTooManyFrames);
    pop_run();
  }
  push({entry.function, return_address, sp, kNone, entry.site, 0, false, entry.function->is_stub}, entry);
}

void CallStack::tail_call(const FrameEntry& entry) {
  const OpenFrame from = top();
  for (u32 below = 0; below <= from.tail_calls; below++) {
    if ((&top() - below)->function != entry.function) continue;
    pop_to(depth() - below);
    nodes_[top().node].calls += entry.is_call && below > 0 ? 1 : 0;
    return;
  }
  if (!is_replaced_by(entry)) return push(tail_frame(entry, kNone), entry);
  add_event(EventKind::leave);
  end_[-1].function = entry.function;
  end_[-1].gives_way = entry.function->is_stub || entry.is_resolver;
  const bool was_by_pointer = nodes_[from.node].by_pointer != 0;
  open_top({entry.function, from.site, entry.is_call, was_by_pointer});
  const bool was_vector_slot = from.gives_way && depth() == 1 && context_.row().kind == ThreadKind::interrupt;
  if (was_vector_slot) context_.row().function = entry.function->index;
}

void CallStack::replace_run(const FrameEntry& entry) {
  const OpenFrame first = start_of_run();
  pop_run();
  call({entry.function, first.site, entry.is_call}, first.return_address, first.sp);
}

void CallStack::pop_to(size_t kept) {
  for (; depth() > kept; end_--) add_event(EventKind::leave);
}

void CallStack::move_to_stack(u64 sp) {
  for (OpenFrame& frame : open_frames()) frame.sp = sp;
}

void CallStack::inherit(std::span<const OpenFrame> frames, u64 shift) {
  for (OpenFrame frame : frames) {
    frame.sp += shift;
    push(frame, {frame.function, frame.site});
  }
}

void CallStack::open_top(const FrameEntry& entry) {
  OpenFrame& frame = end_[-1];
  frame.node = tree_->child(depth() > 1 ? end_[-2].node : kNone, entry);
  nodes_[frame.node].calls += entry.is_call ? 1 : 0;
  add_event(EventKind::enter, entry.function->index);
}

void CallStack::add_event(EventKind kind, u32 function) {
  if (track_ == kNone) return;
  if (cpu_ != nullptr) time_ = cpu_->clock + cpu_->time_offset;
  file_.add_event(track_, {time_, function, kind});
}

void CallStack::resume(CpuRow& cpu) {
  CallTree& tree = context_.tree_on(cpu);
  if (std::exchange(tree_, &tree) != &tree) {
    u32 node = kNone;
    for (OpenFrame& frame : open_frames()) node = frame.node = tree.child(node, {frame.function, frame.site});
  }
  // Each CPU has a clock of its own. One that takes over a task from a later time skips ahead to that time.
  if (time_ > cpu.clock + cpu.time_offset) cpu.time_offset = time_ - cpu.clock;
  cpu_ = &cpu;
  cpu.track = track_;
  resumed_at_ = cpu.clock;
  context_.row().open_node = kNone;
  add_event(EventKind::resume);
}

void CallStack::suspend() {
  if (cpu_ == nullptr) return;
  cost_ += cpu_->clock - resumed_at_;
  context_.row().open_node = depth() == 0 ? kNone : top().node;
  add_event(EventKind::suspend);
  cpu_ = nullptr;
}

void CallStack::close() {
  ContextRow& row = context_.row();
  const bool is_own_open_node = cpu_ != nullptr || row.open_node == top().node;
  pop_to(0);
  suspend();
  if (is_own_open_node) row.open_node = kNone;
  if (track_ != kNone) context_.return_track(track_);
  if (!is_counted_run_) return;
  ContextFigures& runs = row.figures;
  runs.least = runs.finished++ == 0 ? cost_ : std::min(runs.least, cost_);
  runs.greatest = std::max(runs.greatest, cost_);
  runs.total += cost_;
}

void CallStack::restart_counting() {
  cost_ = 0;
  if (cpu_ != nullptr) resumed_at_ = cpu_->clock;
  if (is_counted_run_) context_.row().figures.started++;
  for (const OpenFrame& frame : open_frames()) add_event(EventKind::enter, frame.function->index);
  if (cpu_ == nullptr) add_event(EventKind::suspend);
}

}  // namespace tally::guest
