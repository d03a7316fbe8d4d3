// The open frames of a thread are the path from Window::node up to the root of its tree. Each holds the place of its
// return address, and the program's own stack is never changed. Comparing those places with rsp tells what a transfer
// is when it is not a plain call or return:
//
//   to a function's entry, with rsp at a frame's place    a tail call from that frame
//   to the middle of a function, between two frames       the frames below were unwound, by longjmp or an exception
//   anywhere else, after rsp was loaded                   another stack; contexts.cc finds its frames
//
// A signal handler's frames hang under a node of their own, whose `returns_to` is the frame that was interrupted.
#include "native/runtime/frames.h"

#include <linux/prctl.h>

#include "native/abi/position.h"
#include "native/runtime/call_tree.h"
#include "native/runtime/connection.h"
#include "native/runtime/contexts.h"
#include "native/runtime/modules.h"
#include "native/runtime/sites.h"
#include "native/runtime/threads.h"
#include "native/runtime/trampolines.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

using abi::FrameLink;
using abi::Node;
using abi::TraceEvent;

// A frame whose call was not seen is taken to reach this far above rsp.
constexpr u64 kGuessedFrameSize = 64;

bool has_stacks(const Thread& thread) { return thread.window->root != 0; }
Node& top(const Thread& thread) { return thread.window->node(thread.header().node); }

void trace(Thread& thread, u32 node, u64 clock) {
  abi::Window& header = thread.header();
  if (header.tracing == 0) return;
  const u64 place = header.trace_head % TALLY_RING_SIZE;
  thread.window->get<TraceEvent>(static_cast<u32>(TALLY_RING + place)) = {node / sizeof(Node) % (1 << 26),
                                                                          clock % (u64{1} << TraceEvent::kClockBits)};
  publish(header.trace_head, header.trace_head + sizeof(TraceEvent));
  if (place % TALLY_RING_STRIDE == 0) wait_for_ring_room(thread);
}

void set_top(Thread& thread, u32 node) {
  thread.header().node = node;
  trace(thread, node, thread.header().tracing == TALLY_TRACES_TICKS ? __builtin_ia32_rdtsc() : thread.header().clock);
}

void open(Thread& thread, u32 child, u64 sp) {
  const Window& window = *thread.window;
  window.node(child).calls++;
  if ((window.node(child).key & Node::kIsAlias) != 0) child = window.node(child).returns_to;
  window.node(child).sp = sp;
  set_top(thread, child);
}

void open_guessed_frame(Thread& thread, u64 rsp, u32 frame) {
  if (frame == 0) return;
  const u32 child = child_for_frame(*thread.window, thread.header().node, 0, frame, 0);
  thread.window->node(child).sp = rsp + kGuessedFrameSize;
  set_top(thread, child);
}

u32 signal_node_under(Window& window, u32 interrupted) {
  u32 level = interrupted;
  while (window.node(level).frame != abi::kSignalFrame && level != window.root) level = outer_of(window.node(level));
  const u32 node = child_for_frame(window, level, 0, abi::kSignalFrame, 0);
  if (node != window.overflow) window.node(node).returns_to = interrupted;
  return node;
}

// `tree` says whether the frames' nodes are this tree's.
void restore_frames(Thread& thread, const SavedFrame* frames, u32 count, u32 tree, u32 base, i64 shift) {
  Window& window = *thread.window;
  u32 node = tree == window.tree ? base : window.root;
  for (const SavedFrame* frame = frames; frame < frames + count; frame++) {
    const u32 flags = frame->flags & (is_function(window.node(node)) ? ~0U : ~Node::kIsTailCall);
    node = frame->frame == abi::kSignalFrame ? signal_node_under(window, node)
           : tree == window.tree             ? frame->node
                                             : child_for_frame(window, node, frame->site, frame->frame, flags);
    window.node(node).sp = frame->sp + shift;
  }
  set_top(thread, node);
}

// The window may be another thread's, which goes on meanwhile.
void list_frames(Window& window, Vector<SavedFrame>& frames, u32 innermost, u32 end) {
  const bool is_own = &window.header() == window_at_gs();
  frames.clear();
  for (u32 offset = innermost; offset != end && offset != window.root; offset = outer_of(window.node(offset))) {
    const Node& node = window.node(offset);
    if (node.frame < abi::kSignalFrame || frames.size() > window.header().nodes) break;
    if (node.frame == abi::kLostFrame) continue;
    const u32 site = !is_function(node) ? 0
                     : is_own           ? facts_of(window, node.key).site
                                        : find_facts(window, node.key).site;
    const u64 sp = node.sp & ~(process().watches_frames ? kMark : 0);
    if (!frames.push({sp, site, node.frame, node.parent_and_flags & Node::kFlags, offset})) break;
  }
  for (u32 i = 0, j = frames.size(); i + 1 < j; i++, j--) {
    const SavedFrame inner = frames[i];
    frames[i] = frames[j - 1];
    frames[j - 1] = inner;
  }
}

bool starts_other_stack(const Node& node, const Node& caller, u64 largest_frame) {
  return node.has(Node::kCallerMaySwitch) && caller.sp - node.sp > largest_frame;
}

// Keeps the open frames of `owner` below `end` for later, those of each stack apart.
void store_frames(Thread& thread, const Thread& owner, u32 end) {
  Window& window = *owner.window;
  Vector<SavedFrame>& frames = thread.frames;
  list_frames(window, frames, owner.header().node, end);
  // Two stacks can be nearer than a page. Another thread's frames are only copied, so a cut too many loses nothing.
  const u64 largest_frame = &owner == &thread ? kPage : 0;
  for (u32 first = 0, next = 1; first < frames.size(); next++) {
    if (next < frames.size() &&
        !starts_other_stack(window.node(frames[next].node), window.node(frames[next - 1].node), largest_frame))
      continue;
    // The stack that another thread runs on is not for taking.
    if (next == frames.size() && &owner != &thread) return;
    store_context({.count = next - first,
                   .tree = first == 0 ? window.tree : 0,
                   .base = end,
                   .number = first == 0 ? owner.context : 0},
                  &frames[first]);
    first = next;
  }
}

void suspend(Thread& thread, u32 end) { store_frames(thread, thread, end); }

// A goroutine yields by calling its scheduler on another stack. Its frames stay open on that thread until the thread
// runs another one, and by then it may have gone on elsewhere.
Match find_context_anywhere(Thread& thread, u64 rsp, const Destination& destination) {
  const Match match = find_context(*thread.window, rsp, destination);
  if (match.is_verified || destination.resumed_site == 0) return match;
  for (const Thread* other = process().threads; other != nullptr; other = other->next) {
    if (other != &thread && other->state == Thread::running && has_stacks(*other))
      store_frames(thread, *other, other->window->root);
  }
  return find_context(*thread.window, rsp, destination);
}

void switch_context(Thread& thread, u32 number) {
  thread.context = number;
  thread.has_changed_stack = true;
  trace(thread, TraceEvent::kSwitch, number);
}

void resume(Thread& thread, const Match& match) {
  Context& context = *match.context;
  switch_context(thread, context.number != 0 || context.tree != 0 ? context.number : new_context_number());
  restore_frames(thread, context.frames(), match.count, context.tree, context.base, match.shift);
  resume_context(context);
}

void open_through_link(Thread& thread, u64 sp, u32 frame, Way way, bool is_tail_call) {
  Window& window = *thread.window;
  const u32 key =
      link_to_entry(window, {.site = way.site,
                             .frame = frame,
                             .kind = is_tail_call ? FrameLink::restored_tail_call : FrameLink::restored_call,
                             .is_indirect = way.is_indirect});
  const u32 parent = thread.header().node;
  const u32 bucket = frame % TALLY_BUCKETS_IN_NODE;
  open(thread, (is_tail_call ? child_for_tail_call : child_for_call)(window, parent, key, bucket), sp);
}

void enter_function(Thread& thread, u64 rsp, u32 frame, Way way) {
  const Window& window = *thread.window;
  u32 node = thread.header().node;
  while (is_function(window.node(node)) && window.node(node).sp < rsp) node = window.node(node).parent();
  const bool is_tail_call = is_function(window.node(node)) && window.node(node).sp == rsp;
  // The loader's resolver loads rsp too, but only to drop the two words that the PLT pushed for it.
  const bool has_switched = way.has_switched && rsp - top(thread).sp > 2 * sizeof(u64);
  const bool is_new_stack = !is_tail_call && (has_switched || (node == window.root && node != thread.header().node));
  if (is_new_stack) {
    suspend(thread, window.root);
    // Boost.Context can run a function on top of a waiting fiber, in place of the one that the fiber called to yield.
    if (const Match match = find_context_waiting_at(*thread.window, rsp); match.context != nullptr) {
      resume(thread, match);
      return open_through_link(thread, rsp, frame, way, true);
    }
    switch_context(thread, new_context_number());
    node = window.root;
  }
  if (node != thread.header().node) set_top(thread, node);
  // A function that starts again, as after a preemption, keeps its frame.
  if (is_tail_call && !way.has_switched && window.node(node).frame == frame) return;
  open_through_link(thread, rsp, frame, way, is_tail_call);
}

// The open frame in which control goes on, if that is plain; else 0.
u32 find_open_frame(Thread& thread, u64 rsp, const Destination& destination, bool has_switched) {
  Window& window = *thread.window;
  // 0 at the innermost frame of a stack, below which anything may lie.
  u64 inner_sp = 0;
  for (u32 offset = thread.header().node; offset != window.root; offset = outer_of(window.node(offset))) {
    const Node& node = window.node(offset);
    const bool is_around = is_function(node) && node.sp >= rsp && inner_sp < rsp && (inner_sp != 0 || !has_switched);
    if (is_around && (destination.frame == 0 || is_same_unit(node.frame, destination.frame))) return offset;
    inner_sp = is_function(node) ? node.sp : 0;
  }
  return 0;
}

// These frames are the thread's own and have not moved, so the innermost return addresses are evidence enough.
bool is_verified(Window& window, u32 offset) {
  constexpr u32 kVerifiedFrames = 48;
  for (u32 i = 0; i < kVerifiedFrames && is_function(window.node(offset)); i++) {
    const Node& node = window.node(offset);
    const u32 site = node.has(Node::kIsTailCall) ? 0 : facts_of(window, node.key).site;
    if (!holds_return_address(window, site, node.sp)) return false;
    offset = node.parent();
  }
  return true;
}

// The cases that need no Lock: nothing is unwound that could be resumed later.
bool try_to_land_simply(Thread& thread, u64 rsp, const Destination& destination, bool has_switched) {
  // With rsp at the innermost return address, the stack is the same whatever the jump looks like. Haskell's code runs
  // so, and has data between its functions that can read as a switch of stacks or as a call.
  if (is_function(top(thread)) && top(thread).sp == rsp) return true;
  if (has_switched && top(thread).sp + sizeof(u64) != rsp) return false;
  const u32 open = find_open_frame(thread, rsp, destination, has_switched);
  if (open == 0 || (has_switched && !is_verified(*thread.window, open))) return false;
  if (open != thread.header().node) set_top(thread, open);
  return true;
}

// OCaml 5 calls its own code on a second stack. If control stays on that one, as it does when an exception is caught or
// the stack has moved, then the frames on the first stack stay open.
bool try_to_stay_on_inner_stack(Thread& thread, u64 rsp, const Destination& destination) {
  Window& window = *thread.window;
  const Node* first = &top(thread);
  while (is_function(*first) && !starts_other_stack(*first, window.node(first->parent()), kPage))
    first = &window.node(first->parent());
  if (!is_function(*first) || !is_function(window.node(first->parent()))) return false;
  list_frames(window, thread.frames, thread.header().node, first->parent());
  const Match match = match_frames(window, thread.frames.begin(), thread.frames.size(), rsp, destination);
  if (!match.is_verified || find_context(window, rsp, destination).is_verified) return false;
  restore_frames(thread, thread.frames.begin(), match.count, window.tree, first->parent(), match.shift);
  return true;
}

void land(Thread& thread, u64 rsp, const Destination& destination, bool has_switched) {
  Window& window = *thread.window;
  if (try_to_land_simply(thread, rsp, destination, has_switched)) return;
  if (const u32 open = has_switched ? find_open_frame(thread, rsp, destination, true) : 0;
      open != 0 && is_verified(window, open)) {
    // A coroutine that copies its stack away yields by a longjmp, and its frames come back.
    suspend(thread, open);
    return set_top(thread, open);
  }
  if (!has_switched && !is_function(top(thread))) return open_guessed_frame(thread, rsp, destination.frame);
  // A jump into the body of an unrelated function, by hand-written code, stays in its frame.
  if (!has_switched && destination.resumed_site == 0 && rsp <= top(thread).sp) return;
  if (try_to_stay_on_inner_stack(thread, rsp, destination)) return;
  suspend(thread, window.root);
  const Match match = find_context_anywhere(thread, rsp, destination);
  if (match.context != nullptr) return resume(thread, match);
  switch_context(thread, new_context_number());
  set_top(thread, window.root);
  // Anywhere else, this is where a fiber starts.
  if (destination.resumed_site != 0) thread.header().lost_frames++;
  open_guessed_frame(thread, rsp, destination.frame);
}

// Code that is not rewritten returns for the frames that have jumped to it.
void leave_for_uncounted_code(Thread& thread, u64 rsp, bool has_switched) {
  const Window& window = *thread.window;
  u32 node = thread.header().node;
  while (is_function(window.node(node)) && window.node(node).sp <= rsp) node = window.node(node).parent();
  if (has_switched && node == window.root) {
    const Lock lock;
    suspend(thread, window.root);
  }
  if (node != thread.header().node) set_top(thread, node);
}

// The recorder takes the full tree, and folds it with exact totals if it must. So memory stays bounded, and the runtime
// never has to choose what to leave out.
void move_on_if_full(Thread& thread) {
  constexpr u32 kMaxWaitingWindows = 1;
  Process& self = process();
  Window& old = *thread.window;
  // Accounts and regions point into the window.
  if (old.header().nodes < old.node_limit || old.header().accounts != 0 || thread.regions != nullptr ||
      self.settings.is_timing() || thread.model != nullptr) {
    return;
  }
  while (self.record->full_windows - acquire(self.record->taken_windows) > kMaxWaitingWindows &&
         is_recorder_there(thread)) {
    sleep_briefly(1'000'000);
  }
  const Lock lock;
  Window* window = self.file.is_private || self.borrows_record ? nullptr : make_window();
  if (window == nullptr) {
    old.node_limit = abi::kNone;
    return;
  }
  save_frames(thread, thread.frames, old.header().node);
  move_to_window(thread, *window);
  begin_stacks_with_saved_frames(thread);
  forget_targets(old, 0, abi::kFaultOnEntry);
  old.header().node = 0;
  publish(old.header().is_full, 1U);
  publish(self.record->full_windows, self.record->full_windows + 1);
  drop_window(old);
}

abi::ThreadRecord& record_of(const Thread& thread) {
  return thread.window->get<abi::ThreadRecord>(thread.header().last_thread);
}

}  // namespace

Destination destination_at(u64 address) {
  const Module* module = known_module_at(address);
  if (module == nullptr || !module->has(abi::kHasStacks) || module->is_in_runtime(address)) return {};
  const abi::Graph& graph = module->graph();
  const u32 offset = module->offset_of(address);
  const bool is_copy = module->is_in_copy(address);
  const abi::Position position = (is_copy ? abi::find_copy : abi::find_original)(graph, offset);
  if (!position) return {};
  const u32 function = graph.function_of(position.block);
  if (!is_copy && module->is_retired(function)) return {};
  const bool is_entry = !is_copy && position.done == 0 && graph.blocks[position.block].has(abi::kIsEntry);
  const u32 call =
      is_entry ? abi::kNone : (is_copy ? abi::find_call_returning_to : abi::find_call_before)(graph, offset);
  return {module->area + function, is_entry, position.state == abi::Span::outside,
          call != abi::kNone ? module->area + call : 0};
}

bool is_same_unit(u32 frame, u32 other_frame) {
  if (frame == other_frame) return true;
  const Module* module = module_of_area(frame);
  if (module == nullptr || other_frame - module->area >= module->graph().functions.size) return false;
  const abi::Array<abi::Function>& functions = module->graph().functions;
  return functions[frame - module->area].unit == functions[other_frame - module->area].unit;
}

void charge(Thread& thread, i64 instructions) {
  thread.header().clock += instructions;
  if (has_stacks(thread)) top(thread).self += instructions;
}

void open_frame(Thread& thread, u64 sp, u32 key, u32 bucket, bool is_tail_call) {
  constexpr u32 kCellsForOneCall = 4;
  if (!is_tail_call && has_node_room(*thread.window, kCellsForOneCall)) {
    return open(thread, child_for_call(*thread.window, thread.header().node, key, bucket), sp);
  }
  // Other keys mean something only in this window.
  const Module* module = abi::is_in_heap(key) ? nullptr : module_of_area(key);
  if (module != nullptr && key - module->area < module->descriptor->sites) move_on_if_full(thread);
  Window& window = *thread.window;
  const Lock lock;
  if (is_tail_call && (top(thread).sp != sp || !is_function(top(thread)))) {
    const CallFacts facts = facts_of(window, key);
    return enter_function(thread, sp, facts.frame, {facts.site, false, (facts.flags & Node::kCameByIndirectJump) != 0});
  }
  open(thread, (is_tail_call ? child_for_tail_call : child_for_call)(window, thread.header().node, key, bucket), sp);
}

void close_frame(Thread& thread, u64 sp) {
  // A return from below the frame's place is one from a call within the function.
  if (sp < top(thread).sp) return;
  if (sp == top(thread).sp) return set_top(thread, top(thread).returns_to);
  const Lock lock;
  arrive(thread, sp + sizeof(u64), destination_at(*at<u64>(sp)), {});
}

void follow_link(Thread& thread, u64 rsp, u32 offset) {
  const FrameLink link = thread.window->get<FrameLink>(offset);
  abi::Window& header = thread.header();
  charge(thread, link.step_before);
  if (link.kind <= FrameLink::tail_call)
    return open_frame(thread, rsp, offset, link.bucket, link.kind == FrameLink::tail_call);
  if (link.is_return && !link.may_switch && top(thread).sp == rsp) set_top(thread, top(thread).returns_to);
  if (link.is_return) rsp += sizeof(u64);
  const Destination destination{link.frame, link.kind == FrameLink::to_entry, false, link.resumed_site};
  if (link.kind == FrameLink::call_to_middle) {
    const Lock lock;
    open_through_link(thread, rsp, link.frame, {link.site, false, link.is_indirect}, false);
  } else if (link.kind == FrameLink::to_uncounted) {
    // The code there is about to switch stacks, and the frames are found where it comes out.
    if (!header.has_switched)
      leave_for_uncounted_code(thread, rsp - (link.is_return ? sizeof(u64) : 0), link.may_switch);
    thread.caller = header.node;
  } else if (destination.is_entry || !try_to_land_simply(thread, rsp, destination, link.may_switch)) {
    const Lock lock;
    if (link.starts_program) set_top(thread, thread.window->root);
    arrive(thread, rsp, destination, {link.site, link.may_switch && !link.starts_program, link.is_indirect});
  }
  charge(thread, link.step_after);
}

void come_from_outside(Thread& thread, u64 rsp, u64 address) {
  if (!has_stacks(thread)) return;
  abi::Window& header = thread.header();
  Destination destination = destination_at(address);
  const Module& module = *known_module_at(address);
  const u32 block = abi::find_copy(module.graph(), module.offset_of(address)).block;
  destination.is_entry = destination.is_door && module.graph().blocks[block].has(abi::kIsEntry);
  const bool has_switched = header.has_switched;
  header.has_switched = false;
  // A caller that keeps stacks may have opened the frame already, and come through the trampoline.
  if (destination.is_entry && top(thread).sp == rsp && top(thread).frame == destination.frame) return;
  if (!destination.is_entry && try_to_land_simply(thread, rsp, destination, has_switched)) return;
  const Lock lock;
  arrive(thread, rsp, destination, {.has_switched = has_switched});
}

void arrive(Thread& thread, u64 rsp, const Destination& destination, Way way) {
  if (!has_stacks(thread) || destination.frame == 0) return;
  destination.is_entry ? enter_function(thread, rsp, destination.frame, way)
                       : land(thread, rsp, destination, way.has_switched);
}

void abandon_frame(Thread& thread, u64 rsp, u32 frame, bool is_at_entry) {
  if (!has_stacks(thread) || !is_function(top(thread))) return;
  Node& node = top(thread);
  if (is_at_entry ? node.sp != rsp : !is_same_unit(node.frame, frame)) return;
  if (is_at_entry && node.frame == frame && node.calls != 0) node.calls--;
  set_top(thread, node.returns_to);
}

void wait_for_ring_room(Thread& thread) {
  abi::Window& header = thread.header();
  for (u32 waits = 1; header.trace_head - acquire(header.trace_tail) > TALLY_RING_SIZE - 2 * TALLY_RING_STRIDE;
       waits++) {
    if (process().file.header->is_abandoned != 0 || (waits % 4096 == 0 && !is_recorder_there(thread))) {
      header.tracing = 0;
      return;
    }
    sleep_briefly(100'000);
  }
}

void save_frames(Thread& thread, Vector<SavedFrame>& frames, u32 node) {
  frames.clear();
  if (has_stacks(thread) && node != 0) list_frames(*thread.window, frames, node, 0);
}

void begin_stacks_with_saved_frames(Thread& thread) {
  // A window that is nearly empty is not worth handing over.
  constexpr u32 kLeastNodeLimit = 1 << 16;
  Process& self = process();
  if (!self.has_stacks) return;
  Window& window = *thread.window;
  abi::Window& header = thread.header();
  if (header.last_thread != 0) record_of(thread).open_node = header.node;
  const u32 record = allocate(window, sizeof(abi::ThreadRecord));
  const u32 root = record != 0 ? make_root(window) : 0;
  if (root != 0) {
    window.get<abi::ThreadRecord>(record) = {header.last_thread, thread.tid, root, 0, {}};
    publish(header.last_thread, record);
    window.root = root;
    window.tree = ++self.trees;
    window.user = thread.serial;
    note_thread_name(thread);
  } else {
    header.lost_frames++;
  }
  const bool can_move_on = self.is_recorded && !self.settings.is_tracing;
  window.node_limit =
      can_move_on ? greatest(self.settings.max_nodes, kLeastNodeLimit) + 2 * thread.frames.size() : abi::kNone;
  const bool is_tracing = self.settings.is_tracing && !self.file.is_private && !self.has_lost_ticks;
  header.tracing = !is_tracing ? 0 : self.settings.is_timing() ? TALLY_TRACES_TICKS : TALLY_TRACES_INSTRUCTIONS;
  thread.context = 0;
  trace(thread, TraceEvent::kThreadStart, thread.tid);
  restore_frames(thread, thread.frames.begin(), thread.frames.size(), 0, 0, 0);
}

void put_frames_aside(Thread& thread) {
  save_frames(thread, thread.frames, thread.header().node);
  if (has_stacks(thread)) set_top(thread, thread.window->root);
}

void take_frames_up(Thread& thread) {
  if (has_stacks(thread) && thread.window->user == thread.serial) {
    return restore_frames(thread, thread.frames.begin(), thread.frames.size(), 0, 0, 0);
  }
  const u32 context = thread.context;
  begin_stacks_with_saved_frames(thread);
  thread.context = context;
}

void begin_on_new_stack(Thread& thread, u64 rsp, u64 address) {
  notice_stack_made_by_hand(rsp, address);
  if (has_stacks(thread)) open_guessed_frame(thread, rsp, destination_at(address).frame);
}

void note_thread_name(Thread& thread) {
  if (!has_stacks(thread)) return;
  char name[sizeof(abi::ThreadRecord::name) + 1] = {};
  if (&thread != &this_thread() || sys(__NR_prctl, PR_GET_NAME, name) != 0) {
    char path[48];
    TextBuilder(path).add("/proc/self/task/").add(thread.tid).add("/comm");
    read_text(path, name, sizeof name);
    if (name[0] != '\0') name[length_of(name) - 1] = '\0';
  }
  if (name[0] == '\0') return;
  TextBuilder(record_of(thread).name).add(name);
  // Its regions have windows of their own.
  for (const Window* window = process().windows; window != nullptr && thread.regions != nullptr;
       window = window->next) {
    if (window->user != thread.serial || window->root == 0) continue;
    TextBuilder(window->get<abi::ThreadRecord>(window->header().last_thread).name).add(name);
  }
}

void open_signal_frame(Thread& thread, u64 context) {
  if (!has_stacks(thread)) return;
  Window& window = *thread.window;
  const u32 interrupted = thread.header().node;
  const u32 node = signal_node_under(window, interrupted == window.overflow ? top(thread).returns_to : interrupted);
  window.node(node).sp = context + sizeof(u64);
  set_top(thread, node);
}

bool close_signal_frame(Thread& thread, u64 context) {
  if (!has_stacks(thread)) return true;
  const Window& window = *thread.window;
  for (u32 offset = thread.header().node; offset != window.root; offset = outer_of(window.node(offset))) {
    const Node& node = window.node(offset);
    if (node.frame != abi::kSignalFrame || node.sp != context + sizeof(u64)) continue;
    set_top(thread, node.returns_to);
    return true;
  }
  return false;
}

}  // namespace tally::runtime
