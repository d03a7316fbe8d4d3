#include "native/runtime/actions.h"

#include "native/runtime/modules.h"
#include "native/runtime/sandbox.h"

namespace tally::runtime {
namespace {

u64 wrapper() { return process().signal_wrapper; }

bool is_wrapped(u64 signal, const Action& action) {
  if (signal == kTrap) return true;
  return action.handler > kIgnore || (action.handler == kDefault && is_fault(signal) && !process().leaves_faults);
}

Action wrapped(u64 signal, Action action) {
  if (!is_wrapped(signal, action)) return action;
  if (action.handler <= kIgnore) {
    action = {0, kWithInfo | kOnOtherStack | kRestarts | kHasRestorer,
              wrapper() + (tally_restorer - tally_signal_wrapper), ~bit_of(kTrap)};
  }
  // Stepping needs its traps at any time, and with their details. The wrapper does what these flags would have done.
  if (signal == kTrap) action.flags = (action.flags | kNoDefer | kWithInfo) & ~kResets;
  action.mask &= signal == kTrap ? ~bit_of(kTrap) : ~u64{0};
  action.handler = wrapper();
  // The wrapper looks at the details, which the kernel fills in only on request.
  action.flags |= kWithInfo;
  return action;
}

// As the program should see it.
Action unwrapped(const Action& in_kernel, const Action& own) {
  constexpr u64 kAdjusted = kWithInfo | kNoDefer | kResets;
  if (in_kernel.handler != wrapper()) {
    // After SA_RESETHAND the kernel keeps the wrapper's flags.
    Action action = in_kernel;
    if (own.handler > kIgnore && in_kernel.handler == kDefault) action.flags &= own.flags | ~kWithInfo;
    return action;
  }
  if (own.handler <= kIgnore) return own;
  return {own.handler, (in_kernel.flags & ~kAdjusted) | (own.flags & kAdjusted), in_kernel.restorer,
          in_kernel.mask | (own.mask & bit_of(kTrap))};
}

void unwrap(const ThreadGroup& group, u64 signal) {
  Action action{};
  if (kernel_action(signal, nullptr, &action) != 0 || action.handler != wrapper()) return;
  action = unwrapped(action, group.actions[signal]);
  kernel_action(signal, &action, nullptr);
}

}  // namespace

i64 kernel_action(u64 signal, const Action* action, Action* old) {
  return sys(__NR_rt_sigaction, signal, action, old, sizeof(u64));
}

void wrap(Thread& thread, u64 signal) {
  Action action{};
  if (kernel_action(signal, nullptr, &action) != 0 || action.handler == wrapper()) return;
  thread.group->actions[signal] = action;
  const Action replacement = wrapped(signal, action);
  if (replacement.handler != action.handler) kernel_action(signal, &replacement, nullptr);
}

void begin_wrapping_signals(Thread& thread, const abi::Descriptor& lasting) {
  process().signal_wrapper = base_of(lasting) + lasting.runtime + (word(tally_signal_wrapper) - word(&tally_header));
  unwrap_faults_if_forbidden(thread, thread.filters);
  for (u64 signal = 1; signal < kSignals; signal++) {
    if (is_fault(signal)) wrap(thread, signal);
  }
}

void stop_wrapping_signals() {
  for (u64 signal = 1; signal < kSignals && wrapper() != 0; signal++) unwrap(process().group, signal);
}

void unwrap_faults_if_forbidden(Thread& thread, const Filter* filters) {
  if (allows(filters, {__NR_rt_sigaction, {kSegmentation, 1, 0, sizeof(u64)}}) &&
      allows(filters, {__NR_rt_sigreturn}) && allows(filters, {__NR_getpid}) &&
      allows(filters, {__NR_rt_tgsigqueueinfo, {process().pid, thread.tid, kSegmentation}})) {
    return;
  }
  process().leaves_faults = true;
  for (u64 signal = 1; signal < kSignals; signal++) {
    if (is_fault(signal) && !is_wrapped(signal, thread.group->actions[signal])) unwrap(*thread.group, signal);
  }
}

void unwrap_for_a_moment(Thread& thread, u64 signal) {
  if (wrapper() == 0 || signal == 0 || signal >= kSignals || signal == kKill || signal == kStop) return;
  const Lock lock;
  if (thread.unwrapped_signal != 0) wrap_again(thread);
  unwrap(*thread.group, signal);
  thread.unwrapped_signal = static_cast<u32>(signal);
  thread.header().owner = 0;
}

void wrap_again(Thread& thread) {
  wrap(thread, thread.unwrapped_signal);
  thread.unwrapped_signal = 0;
}

void change_action(Thread& thread, Registers& registers) {
  const auto signal = static_cast<u32>(registers.rdi);
  const auto is_usable = [](u64 pointer) { return pointer == 0 || is_readable(pointer, sizeof(Action)); };
  if (wrapper() == 0 || signal == 0 || signal >= kSignals || registers.r10 != sizeof(u64)) return;
  if (!is_usable(registers.rsi) || !is_usable(registers.rdx)) return;
  const Lock lock;
  Action& own = thread.group->actions[signal];
  const Action before = own;
  Action replacement{};
  Action in_kernel{};
  if (registers.rsi != 0) {
    own = *at<Action>(registers.rsi);
    replacement = wrapped(signal, own);
  }
  finish_syscall(registers, raw_syscall(__NR_rt_sigaction, signal, registers.rsi != 0 ? word(&replacement) : 0,
                                        registers.rdx != 0 ? word(&in_kernel) : 0, sizeof(u64), 0, 0));
  if (registers.rax != 0) own = before;
  if (registers.rax == 0 && registers.rdx != 0) *at<Action>(registers.rdx) = unwrapped(in_kernel, before);
}

void hand_on_ignored_trap(const Thread& thread, bool is_for_exec) {
  const Action& own = thread.group->actions[kTrap];
  if (wrapper() == 0 || own.handler != kIgnore) return;
  const Action action = is_for_exec ? own : wrapped(kTrap, own);
  kernel_action(kTrap, &action, nullptr);
}

bool is_trap_wrapped() {
  Action action{};
  return kernel_action(kTrap, nullptr, &action) == 0 ? action.handler == wrapper() : !process().has_foreign_libc;
}

}  // namespace tally::runtime
