// Each thread has a shadow stack of frames, each with its node in the tree and the place of its return address. A
// function opens its frame on entry and closes it at `ret`; the program's own stack is never touched.
//
// The place tells the rest. An entry at the innermost frame's place is a tail call. Anything above it means that frames
// were unwound, or that this is another stack, which is then looked for among the suspended ones. A signal handler's
// frames follow three entries: one left free for the interrupted code, one with its depth and rsp, and a marker.
#include "native/runtime/stacks.h"

#include <utility>

#include "native/runtime/contexts.h"
#include "native/runtime/modules.h"
#include "native/runtime/recorder.h"
#include "native/runtime/region.h"
#include "native/runtime/tree.h"

namespace tally::runtime {
namespace {

using abi::TraceEvent;

constexpr u32 kMaxFrames = 1 << 22;
constexpr u32 kSignalEntries = 3;
// A frame whose call was not seen is taken to reach this far above rsp.
constexpr u64 kGuessedFrameSize = 64;

bool has_stacks(const Thread& thread) { return thread.bottom != nullptr; }
bool is_real(const StackFrame& frame) { return frame.frame >= TALLY_PROGRAM_AREA; }
u32 depth_of(const Thread& thread) { return static_cast<u32>((thread.top - thread.bottom) * sizeof(StackFrame)); }
abi::ThreadRecord& record_of(Thread& thread) { return thread.in_window<abi::ThreadRecord>(thread.arena().last_thread); }

void trace(Thread& thread, TraceEvent event) {
  abi::Arena& arena = thread.arena();
  if (thread.is_tracing) wait_for_ring(thread);
  if (!thread.is_tracing) return;
  thread.in_window<TraceEvent>(TALLY_RING + arena.trace_head % TALLY_RING_SIZE) = event;
  publish(arena.trace_head, arena.trace_head + sizeof event);
}

void trace_top(Thread& thread, i64 elapsed) { trace(thread, {elapsed, thread.top->frame, depth_of(thread)}); }

// Ends the present state of the stack.
void charge(Thread& thread) {
  abi::Arena& arena = thread.arena();
  trace_top(thread, arena.clock);
  node_at(thread, arena.node).self += arena.clock;
  arena.clock = 0;
}

void set_top(Thread& thread, StackFrame* top) {
  thread.top = top;
  thread.arena().node = top->node;
}

void push(Thread& thread, u64 sp, u32 frame) {
  if (thread.top + 1 >= thread.limit) {
    thread.arena().folds = 1;
    return;
  }
  thread.top[1] = {sp, child_of(thread, thread.top->node, frame), frame};
  set_top(thread, thread.top + 1);
}

// Finds the nodes for frames that come from another thread's tree, and shows the frames to a new track.
void adopt_frames(Thread& thread, StackFrame* top) {
  const u32 root = record_of(thread).root;
  // Frames that a signal interrupted are reached through its marker, which goes on from an earlier depth.
  for (StackFrame* frame = top; frame > thread.bottom; frame--) {
    if (frame->frame == abi::kSignalFrame) frame[-2].frame = frame[-1].frame = 0;
  }
  thread.bottom->node = root;
  for (StackFrame* frame = thread.bottom + 1; frame <= top; frame++) {
    if (frame->frame == 0) continue;
    frame->node = is_real(*frame) ? child_of(thread, frame[-1].node, frame->frame) : root;
    thread.top = frame;
    trace_top(thread, 0);
  }
  set_top(thread, top);
}

// The innermost frame that is still open when rsp is `sp`; null if that is not on this stack. Nothing lies below `low`.
StackFrame* find_open_frame(const Thread& thread, u64 low, u64 sp) {
  for (StackFrame* frame = thread.top;;) {
    const bool is_above_low = sp + kSlack >= low;
    while (is_real(*frame) && (frame->sp < sp || !is_above_low)) frame--;
    if (is_real(*frame)) return frame;
    if (frame == thread.bottom) return nullptr;
    low = frame[-1].sp;
    frame = thread.bottom + frame[-1].node;
  }
}

void suspend(Thread& thread, u64 low) {
  // Only the outermost run of frames can be found again: a handler's may be on another stack.
  if (!is_real(thread.bottom[1]) || thread.top == thread.bottom) return;
  const u64 high = thread.bottom[1].sp;
  const u64 innermost = is_real(*thread.top) ? thread.top->sp : high;
  if (low == 0 || low > innermost) low = innermost;
  const auto count = static_cast<u32>(thread.top - thread.bottom);
  if (low <= high) store_context({low, high, nullptr, count, thread.serial, thread.context, 0}, thread.bottom + 1);
}

void resume(Thread& thread, Context& suspended) {
  const Context context = take_context(suspended, thread.bottom + 1);
  thread.context = context.number;
  trace(thread, {0, TraceEvent::kSwitch, context.number});
  if (context.thread_serial != thread.serial) return adopt_frames(thread, thread.bottom + context.count);
  set_top(thread, thread.bottom + context.count);
}

struct Destination {
  u32 frame = 0;  // 0 for code that keeps no stacks
  bool is_entry = false;
};

Destination destination_at(u64 address) {
  const Module* module = known_module_at(address);
  if (module == nullptr || module->descriptor == nullptr || !module->descriptor->has(abi::kHasStacks)) return {};
  const abi::Graph& graph = module->graph();
  const bool is_copy = module->is_in_copy(address);
  const abi::Position position = (is_copy ? abi::find_copy : abi::find_original)(graph, module->offset_of(address));
  if (!position || module->is_in_runtime(address)) return {};
  return {module->area + graph.function_of(position.block),
          !is_copy && position.done == 0 && graph.blocks[position.block].has(abi::kIsEntry)};
}

// Makes the shadow stack that of rsp = `sp`, whichever stack that is on.
void settle(Thread& thread, u64 sp, Destination destination) {
  const bool has_switched = thread.has_switched;
  const u64 low = has_switched ? thread.switch_low : 0;
  thread.has_switched = false;
  StackFrame* open = find_open_frame(thread, low, sp);
  Context* other = has_switched || open == nullptr ? find_context(sp) : nullptr;
  if (open != nullptr) {
    // A function that starts among the open frames, right after a switch, is on a stack that was carved out of one.
    const bool is_same = destination.is_entry ? other == nullptr && (!has_switched || open == thread.top)
                                              : other == nullptr || open->frame == destination.frame;
    if (is_same || open->sp == sp) return set_top(thread, open);
  }
  if (other == nullptr && !is_real(*thread.top)) {
    if (!destination.is_entry && destination.frame != 0) push(thread, sp + kGuessedFrameSize, destination.frame);
    return;
  }

  const u64 other_low = other != nullptr ? other->low : 0;
  suspend(thread, low);
  other = other != nullptr ? find_context(sp) : nullptr;
  if (other != nullptr && other->low == other_low) {
    resume(thread, *other);
    open = find_open_frame(thread, 0, sp);
    return set_top(thread, open != nullptr ? open : thread.bottom);
  }
  set_top(thread, thread.bottom);
  thread.context = ++process().context_numbers;
  trace(thread, {0, TraceEvent::kSwitch, thread.context});
  if (destination.is_entry || destination.frame == 0) return;
  thread.arena().lost_stacks++;
  push(thread, sp + kGuessedFrameSize, destination.frame);
}

void begin_record(Thread& thread) {
  abi::Arena& arena = thread.arena();
  if (arena.last_thread == 0) {
    reset_tree(thread);
  } else {
    charge(thread);
    record_of(thread).open_node = arena.node;
  }
  const u32 root = new_root(thread);
  const u32 record = root != 0 ? allocate(thread, sizeof(abi::ThreadRecord)) : 0;
  if (record != 0) {
    thread.in_window<abi::ThreadRecord>(record) = {arena.last_thread, thread.tid, root, 0, {}};
    publish(arena.last_thread, record);
    note_thread_name(thread);
  } else {
    record_of(thread).open_node = 0;
    arena.summed_threads++;
  }
  thread.serial = ++process().thread_serials;
  thread.is_tracing = process().limits.is_tracing != 0;
  thread.has_switched = false;
  thread.context = 0;
  *thread.bottom = {~u64{0}, record_of(thread).root, abi::kRootFrame};
  arena.node = thread.bottom->node;
  trace(thread, {0, TraceEvent::kThreadStart, thread.tid});
}

}  // namespace

void begin_thread_stacks(Thread& thread) {
  if (!process().has_stacks) return;
  if (!has_stacks(thread)) {
    thread.bottom = static_cast<StackFrame*>(map_private(kMaxFrames * sizeof(StackFrame)));
    if (thread.bottom == nullptr) die("the program has no address space left for call stacks");
    thread.limit = thread.bottom + kMaxFrames - 64 * kSignalEntries;
    thread.top = thread.bottom;
  }
  begin_record(thread);
  set_top(thread, thread.bottom);
}

void begin_cloned_stacks(Thread& thread, const Registers& registers) {
  begin_thread_stacks(thread);
  if (!has_stacks(thread)) return;
  if (registers.rsp() != thread.clone.rsp)
    return push(thread, registers.rsp() + kGuessedFrameSize, destination_at(registers.resume).frame);
  // A vfork child goes on in the frames of its parent, which waits.
  const Thread& parent = *thread.parent;
  memcpy(thread.bottom + 1, parent.bottom + 1, depth_of(parent));
  adopt_frames(thread, thread.bottom + (parent.top - parent.bottom));
}

void keep_stacks_after_fork(Thread& thread) {
  if (!has_stacks(thread)) return;
  begin_record(thread);
  adopt_frames(thread, thread.top);
}

void note_thread_name(Thread& thread) {
  if (!has_stacks(thread)) return;
  char path[48];
  char name[sizeof(abi::ThreadRecord::name) + 1];
  TextBuilder(path).add("/proc/self/task/").add(thread.tid).add("/comm");
  read_text(path, name, sizeof name);
  if (name[0] != '\0') TextBuilder(record_of(thread).name).add(name, length_of(name) - 1);
}

SuspendedStack suspend_for_signal(Thread& thread, u64 context, u64 rsp, i64 unclocked, bool is_in_routine) {
  if (!has_stacks(thread)) return {};
  abi::Arena& arena = thread.arena();
  const auto top = static_cast<u32>(thread.top - thread.bottom);
  const SuspendedStack saved{arena.clock,      static_cast<i32>(unclocked), arena.node,
                             top % kMaxFrames, thread.has_switched,         is_in_routine,
                             thread.serial};
  // In case the handler never returns. If it does, this is taken back.
  arena.clock += unclocked;
  // A routine may have traced its time already.
  if (is_in_routine) node_at(thread, arena.node).self += std::exchange(arena.clock, 0);
  charge(thread);
  thread.has_switched = false;
  if (top + kSignalEntries + 1 >= kMaxFrames) return saved;
  thread.top[2] = {rsp, top, 0};
  thread.top[3] = {context + sizeof(u64), thread.bottom->node, abi::kSignalFrame};
  set_top(thread, thread.top + kSignalEntries);
  trace_top(thread, 0);
  return saved;
}

void resume_after_signal(Thread& thread, const SuspendedStack& saved, u64 context, bool is_at_same_place, u64 rsp,
                         u64 rip) {
  if (!has_stacks(thread)) return;
  charge(thread);
  StackFrame* top = thread.bottom + saved.top;
  const bool is_intact = top + kSignalEntries <= thread.top && top[kSignalEntries].frame == abi::kSignalFrame &&
                         top[kSignalEntries].sp == context + sizeof(u64);
  if (is_intact) set_top(thread, top);
  if (is_intact && is_at_same_place) {
    // The interrupted code may be half way through changing the node. In a forked child the old one is gone.
    const bool is_same_tree = saved.thread_serial == thread.serial;
    if (is_same_tree) thread.arena().node = saved.node;
    if (is_same_tree) node_at(thread, saved.node).self -= saved.clock + saved.unclocked;
    thread.arena().clock = is_same_tree ? saved.clock : -saved.unclocked;
    thread.has_switched = saved.had_switched;
    return trace_top(thread, is_same_tree && !saved.was_in_routine ? -(saved.clock + saved.unclocked) : 0);
  }
  if (is_at_same_place) thread.arena().clock = -saved.unclocked;
  if (is_intact && rsp <= top->sp && rsp + kSlack >= top[2].sp) {
    // A leaf has its node, but no frame.
    if (saved.thread_serial == thread.serial) thread.arena().node = saved.node;
    return;
  }
  thread.has_switched = true;
  thread.switch_low = is_intact ? top[2].sp : context;
  settle(thread, rsp, destination_at(rip));
}

void enter_frame(Thread& thread, u64 sp, u32 frame) {
  const Lock lock;
  charge(thread);
  settle(thread, sp, {frame, true});
  if (thread.top->sp == sp && is_real(*thread.top)) set_top(thread, thread.top - 1);
  trace_top(thread, 0);
  push(thread, sp, frame);
  node_at(thread, thread.top->node).calls++;
}

void leave_frame(Thread& thread, u64 sp) {
  const Lock lock;
  charge(thread);
  const Destination destination = destination_at(*at<u64>(sp));
  settle(thread, destination.is_entry ? sp + sizeof(u64) : sp, destination);
  if (thread.top->sp == sp && is_real(*thread.top)) set_top(thread, thread.top - 1);
}

void land(Thread& thread, u64 rsp, u64 address) {
  if (!has_stacks(thread)) return;
  const Lock lock;
  charge(thread);
  settle(thread, rsp, destination_at(address));
}

void wait_for_ring(Thread& thread) {
  abi::Arena& arena = thread.arena();
  const u64 moment[] = {0, 200'000};
  for (u32 waits = 1; arena.trace_head - __atomic_load_n(&arena.trace_tail, __ATOMIC_ACQUIRE) >= TALLY_RING_SIZE;
       waits++) {
    if (process().region->is_abandoned != 0 || (waits % 4096 == 0 && !is_recorder_there())) {
      thread.is_tracing = false;
      arena.trace_tail = arena.trace_head;
      return;
    }
    sys(__NR_nanosleep, moment);
  }
}

}  // namespace tally::runtime
