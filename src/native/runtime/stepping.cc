#include "native/runtime/stepping.h"

#include "native/abi/position.h"
#include "native/runtime/modules.h"
#include "native/runtime/timing.h"

namespace tally::runtime {
namespace {

constexpr u64 kSetMask = 2;

// A fault that is blocked kills the process, so those stay as they were.
u64 stepping_mask(u64 mask) { return (mask | ~(kFaults | bit_of(kBadSyscall))) & ~bit_of(kTrap); }

u64 floating_point_size(u64 state) {
  constexpr u64 kLegacySize = 512;
  constexpr u32 kIsExtended = 0x46505853;
  const u32* software = at<u32>(state + 464);
  return software[0] == kIsExtended ? software[1] : kLegacySize;
}

// As the kernel lays a frame out below `top`.
SignalFrame* copy_below(const SignalFrame& frame, u64 top) {
  const u64 old_state = frame.context.floating_point;
  const u64 size = old_state != 0 ? floating_point_size(old_state) : 0;
  const u64 state = align_down(top - size, 64);
  auto* moved = at<SignalFrame>(align_down(state - sizeof frame, 16) - sizeof(u64));
  memcpy(at<void>(state), at<void>(old_state), size);
  *moved = frame;
  moved->context.floating_point = old_state != 0 ? state : 0;
  return moved;
}

void move_to_wanted_stack(const Action& action, Registers*& registers, SignalFrame*& frame) {
  const SignalContext& context = frame->context;
  if (context.other_stack_size == 0 || context.is_on_other_stack(context.rsp)) return;
  const bool wants_other_stack = (action.flags & kOnOtherStack) != 0;
  if (wants_other_stack == context.is_on_other_stack(word(frame))) return;
  frame = copy_below(*frame,
                     wants_other_stack ? context.other_stack + context.other_stack_size : context.rsp - TALLY_RED_ZONE);
  Registers* moved = at<Registers>(word(frame) - TALLY_RED_ZONE) - 1;
  *moved = *registers;
  registers = moved;
}

}  // namespace

void block_signals(Registers& registers) {
  // SIGTRAP stays open for a thread that is being stepped.
  const u64 mask = ~bit_of(kTrap);
  if (registers.are_signals_blocked != 0) return;
  registers.are_signals_blocked = sys(__NR_rt_sigprocmask, kSetMask, &mask, &registers.signal_mask, sizeof mask) == 0;
}

void unblock_signals(Registers& registers) {
  if (registers.are_signals_blocked == 0) return;
  registers.are_signals_blocked = 0;
  sys(__NR_rt_sigprocmask, kSetMask, &registers.signal_mask, 0, sizeof registers.signal_mask);
}

bool block_signals_unless_deferred(const Thread& thread, Registers& registers) {
  block_signals(registers);
  return acquire(thread.deferred_count) == 0;
}

void retry_after_signal(Thread& thread, Registers& registers) {
  const Module& module = *known_module_at(registers.resume);
  const abi::Graph& graph = module.graph();
  const u32 offset = module.offset_of(registers.resume) - 1;
  const abi::Position position = abi::find_copy(graph, offset);
  const bool is_before_syscall = position.state == abi::Span::body;
  if (is_before_syscall) thread.header().syscall = 0;
  if (is_before_syscall) cancel_call(thread);
  registers.resume =
      module.begin +
      (is_before_syscall ? position.copy : graph.spans[graph.spans.count_up_to(&abi::Span::copy, offset) - 1].copy);
}

void pass_on_deferred_signals(Thread& thread) {
  constexpr i32 kSentToThread = -6;
  const u64 all = ~u64{0};
  sys(__NR_rt_sigprocmask, kSetMask, &all, 0, sizeof all);
  while (thread.deferred_count > 0) {
    const auto& info = *at<SignalInfo>(word(thread.deferred[--thread.deferred_count].info));
    if (info.code == kSentToThread) continue;
    if (sys(__NR_rt_sigqueueinfo, process().pid, info.signal, &info) != 0) sys(__NR_kill, process().pid, info.signal);
  }
}

void keep_stepping(const Registers& registers, SignalContext& context) {
  if (registers.outer == nullptr) {
    context.flags |= kTrapFlag;
  } else {
    context.flags &= ~kTrapFlag;
    __atomic_fetch_or(&registers.outer->flags, kTrapFlag, __ATOMIC_RELAXED);
  }
}

// Another signal can come at any point of this, and is then put off too. The mask to go back to is that of the
// outermost interruption, which every inner one includes.
void defer(Thread& thread, const Registers& registers, SignalFrame& frame, const Action& action) {
  const bool is_masked_by_runtime = registers.outer != nullptr && registers.outer->are_signals_blocked != 0;
  u64& mask = is_masked_by_runtime ? registers.outer->signal_mask : frame.context.mask;
  __atomic_fetch_or(&thread.unmasked_when_deferred, ~mask & ~(thread.deferred_count != 0 ? bit_of(kTrap) : 0),
                    __ATOMIC_RELAXED);
  DeferredSignal& deferred = thread.deferred[__atomic_fetch_add(&thread.deferred_count, 1, __ATOMIC_RELAXED)];
  deferred.action = action;
  memcpy(deferred.info, &frame.info, sizeof frame.info);
  mask = stepping_mask(mask);
  keep_stepping(registers, frame.context);
}

Action take_deferred(Thread& thread, Registers*& registers, SignalFrame*& frame) {
  block_signals(*registers);
  const DeferredSignal& deferred = thread.deferred[--thread.deferred_count];
  const Action action = deferred.action;
  memcpy(&frame->info, deferred.info, sizeof frame->info);
  frame->return_address = action.restorer;
  frame->context.flags &= ~kTrapFlag;
  frame->context.mask = ~thread.unmasked_when_deferred;
  const u64 own_bit = (action.flags & kNoDefer) != 0 ? 0 : bit_of(frame->info.signal);
  const u64 handlers_mask = frame->context.mask | action.mask | own_bit;
  move_to_wanted_stack(action, registers, frame);
  registers->rdi = frame->info.signal;
  registers->rsi = word(&frame->info);
  registers->rdx = word(&frame->context);

  // The next one comes as this handler starts.
  const bool has_more = thread.deferred_count != 0;
  thread.unmasked_when_deferred = has_more ? ~handlers_mask : 0;
  registers->signal_mask = has_more ? stepping_mask(handlers_mask) : handlers_mask;
  registers->flags = has_more ? registers->flags | kTrapFlag : registers->flags & ~kTrapFlag;
  return action;
}

}  // namespace tally::runtime
