// A signal takes control away in the middle of a block, and may never give it back. So every handler is wrapped: the
// place is logged as one where flow ends, and the entry is cancelled if the handler returns to it. The handler sees
// the original address in its context, and may change it. Faults that would kill the process are logged too.
#include "native/runtime/signals.h"

#include "native/runtime/modules.h"
#include "native/runtime/sites.h"
#include "native/runtime/stacks.h"
#include "native/runtime/threads.h"

namespace tally::runtime {
namespace {

constexpr u64 kDefault = 0;
constexpr u64 kIgnore = 1;
constexpr u64 kWithInfo = 0x4;
constexpr u64 kHasRestorer = 0x04000000;
constexpr u64 kOnOtherStack = 0x08000000;
constexpr u64 kResets = 0x80000000;
constexpr u64 kIllegal = 4, kTrap = 5, kBus = 7, kArithmetic = 8, kKill = 9, kSegmentation = 11, kStop = 19,
              kBadSyscall = 31;

bool is_fault(u64 signal) {
  return signal == kIllegal || signal == kTrap || signal == kBus || signal == kArithmetic || signal == kSegmentation;
}

// What the wrapper must remember. It lives in words of the signal frame that the kernel does not use, and so follows
// the frame wherever the program takes it.
struct Interruption {
  static constexpr u32 kMagic = 0x594c4c54;

  u64 copy_pc;
  u64 shown_pc;
  u64 logged_pc;  // 0 if no flow was interrupted
  u64 restorer;
  SuspendedStack stack;
  u32 magic;
  u8 was_idle;
  bool has_faulted_on_entry = false;
};

// The kernel's struct ucontext.
struct SignalContext {
  u64 head[5];
  u64 general[15];
  u64 rsp;
  u64 rip;
  u64 rest[7];
  Interruption interruption;
};
static_assert(offsetof(SignalContext, interruption) == 232 && sizeof(Interruption) <= 64);

// The address of one of this copy's routines in the copy that is never unloaded.
u64 lasting(const char* routine) { return process().signal_wrapper + (routine - tally_signal_wrapper); }

Action wrapped(u64 signal, Action action) {
  if (action.handler == kIgnore || (action.handler == kDefault && !is_fault(signal))) return action;
  if (action.handler == kDefault)
    action = {0, kWithInfo | kOnOtherStack | kHasRestorer, lasting(tally_restorer), ~u64{0}};
  action.handler = process().signal_wrapper;
  return action;
}

i64 kernel_action(u64 signal, const Action* action, Action* old) {
  return sys(__NR_rt_sigaction, signal, action, old, sizeof(u64));
}

// As the program should see it.
Action unwrapped(const Action& in_kernel, const Action& own) {
  if (in_kernel.handler != process().signal_wrapper) return in_kernel;
  if (own.handler == kDefault) return own;
  return {own.handler, in_kernel.flags, in_kernel.restorer, in_kernel.mask};
}

void wrap(Thread& thread, u64 signal) {
  Action action{};
  if (kernel_action(signal, nullptr, &action) != 0 || action.handler == process().signal_wrapper) return;
  thread.actions->of[signal] = action;
  const Action wrapper = wrapped(signal, action);
  if (wrapper.handler != action.handler) kernel_action(signal, &wrapper, nullptr);
}

// Counts an entry that comes by no edge, and returns where it goes.
u64 enter_at(Thread& thread, u64 address) {
  const abi::Slot slot = resolve(address, abi::SiteKind::jump, nullptr);
  if (slot.destination == 0) return 0;
  note_interruption(thread, address, -1);
  thread.arena().clock += slot.clock;
  return slot.destination;
}

// Logs the interrupted place, and shows the handler its original address where the registers fit that.
i64 log_interruption(Thread& thread, SignalContext& context, u64 signal) {
  Interruption& record = context.interruption;
  const Module* module = known_module_at(context.rip);
  const u64 runtime =
      module != nullptr && module->descriptor != nullptr ? module->begin + module->descriptor->runtime : 0;
  const u64 trace = runtime + (word(tally_trace) - word(&tally_header));
  if (runtime != 0 && context.rip - trace <= word(tally_trace_commit) - word(tally_trace)) context.rip = trace;

  record = {context.rip, context.rip, 0, 0, {}, Interruption::kMagic, thread.arena().is_idle};
  thread.arena().is_idle = 0;
  if (runtime == 0 || !(module->is_in_copy(context.rip) || module->is_in_runtime(context.rip))) return 0;
  i64 unclocked = 0;
  record.logged_pc = context.rip;
  if (module->is_in_copy(context.rip)) {
    const abi::Position position = abi::find_copy(module->graph(), module->offset_of(context.rip));
    // A sequence can fault only where it does what its instruction would have, and has then counted nothing.
    const bool has_faulted = is_fault(signal) && position.state == abi::Span::body;
    if (has_faulted) record.logged_pc = module->begin + position.copy;
    // A fault in a function's first instruction leaves a call to count.
    if (has_faulted && position.done == 0 && module->graph().blocks[position.block].has(abi::kIsEntry)) {
      record.has_faulted_on_entry = true;
      note_interruption(thread, (module->begin + position.original) | abi::kFaultOnEntry, 1);
    }
    if (position.is_clean || has_faulted) record.shown_pc = context.rip = module->begin + position.original;
    if (module->descriptor->has(abi::kHasStacks)) unclocked = abi::unclocked_at(module->graph(), position);
  }
  // In a system call the flow has left the block already.
  if (record.was_idle != 0) record.logged_pc = 0;
  if (record.logged_pc != 0) note_interruption(thread, record.logged_pc, 1);
  return record.was_idle != 0 ? 0 : unclocked;
}

// The signal comes again once the wrapper has returned, with nothing to catch it.
void let_it_kill(Thread& thread, const Registers& registers, i64 unclocked) {
  const Action fatal{};
  thread.arena().clock += unclocked;
  thread.arena().is_idle = 1;
  note_ending(thread);
  kernel_action(registers.rdi, &fatal, nullptr);
  if (sys(__NR_rt_tgsigqueueinfo, sys(__NR_getpid), sys(__NR_gettid), registers.rdi, registers.rsi) != 0) {
    sys(__NR_tkill, sys(__NR_gettid), registers.rdi);
  }
}

void resume(Thread& thread, SignalContext& context) {
  Interruption& record = context.interruption;
  if (record.magic != Interruption::kMagic) record = {};
  record.magic = 0;
  const bool is_unchanged = context.rip == record.shown_pc;
  resume_after_signal(thread, record.stack, word(&context), is_unchanged, context.rsp, context.rip);
  thread.arena().is_idle = is_unchanged ? record.was_idle : 0;
  if (is_unchanged && record.logged_pc != 0) note_interruption(thread, record.logged_pc, -1);
  if (is_unchanged && record.has_faulted_on_entry) note_interruption(thread, record.shown_pc | abi::kFaultOnEntry, -1);
  context.rip = is_unchanged ? record.copy_pc : enter_at(thread, context.rip);
}

}  // namespace

void begin_wrapping_signals(Thread& thread) {
  process().signal_wrapper = word(tally_signal_wrapper);
  for (u64 signal = 1; signal < kSignals; signal++) {
    if (is_fault(signal)) wrap(thread, signal);
  }
}

void unwrap_for_a_moment(Thread& thread, u64 signal) {
  Action action{};
  if (process().signal_wrapper == 0 || signal == 0 || signal >= kSignals) return;
  const Lock lock;
  if (thread.unwrapped_signal != 0) wrap_again(thread);
  if (kernel_action(signal, nullptr, &action) != 0 || signal == kKill || signal == kStop) return;
  action = unwrapped(action, thread.actions->of[signal]);
  kernel_action(signal, &action, nullptr);
  thread.unwrapped_signal = static_cast<u32>(signal);
  thread.owner = 0;
}

void wrap_again(Thread& thread) {
  wrap(thread, thread.unwrapped_signal);
  thread.unwrapped_signal = 0;
}

bool change_action(Thread& thread, Registers& registers) {
  const auto signal = static_cast<u32>(registers.rdi);
  const auto is_usable = [](u64 pointer) { return pointer == 0 || is_readable(pointer, sizeof(Action)); };
  if (process().signal_wrapper == 0 || signal >= kSignals || registers.r10 != sizeof(u64)) return false;
  if (!is_usable(registers.rsi) || !is_usable(registers.rdx)) return false;

  const Lock lock;
  Action& own = thread.actions->of[signal];
  const Action before = own;
  Action wrapper{};
  Action in_kernel{};
  if (registers.rsi != 0) {
    own = *at<Action>(registers.rsi);
    wrapper = wrapped(signal, own);
  }
  registers.rax = kernel_action(signal, registers.rsi != 0 ? &wrapper : nullptr, &in_kernel);
  if (registers.rax != 0) own = before;
  if (registers.rax == 0 && registers.rdx != 0) *at<Action>(registers.rdx) = unwrapped(in_kernel, before);
  return true;
}

void on_signal(Thread& thread, Registers& registers) {
  const u64 signal = static_cast<u32>(registers.rdi) % kSignals;
  u64& return_address = *at<u64>(registers.rsp());
  const Lock lock;
  const Action action = thread.actions->of[signal];
  // A handler that is not wrapped may have been told of the wrapper, and call it as the one before itself.
  const bool is_from_kernel = registers.rdx == registers.rsp() + sizeof(u64);
  const bool is_fatal_fault = is_from_kernel && action.handler == kDefault && is_fault(signal);
  if (action.handler <= kIgnore && !is_fatal_fault) {
    // Another thread has changed the action since the kernel chose it.
    const Action fatal{};
    if (action.handler == kDefault && !is_from_kernel) kernel_action(signal, &fatal, nullptr);
    if (action.handler == kDefault) sys(__NR_tkill, sys(__NR_gettid), signal);
    registers.resume = word(tally_return);
    return;
  }
  if (!is_from_kernel) {
    registers.resume = enter_at(thread, action.handler);
    return;
  }

  auto& context = *at<SignalContext>(registers.rdx);
  const i64 unclocked = log_interruption(thread, context, signal);
  // The siginfo of a fault may hold the instruction's address too.
  u64& fault_address = at<u64>(registers.rsi)[2];
  if ((is_fault(signal) || signal == kBadSyscall) && fault_address == context.interruption.copy_pc)
    fault_address = context.rip;
  if (action.handler == kDefault) {
    let_it_kill(thread, registers, unclocked);
    registers.resume = word(tally_return);
    return;
  }
  if ((action.flags & kResets) != 0 && is_fault(signal)) wrap(thread, signal);
  const Module* module = known_module_at(context.rip);
  const bool is_in_routine = module != nullptr && module->is_in_runtime(context.rip);
  context.interruption.stack = suspend_for_signal(thread, word(&context), context.rsp, unclocked, is_in_routine);
  context.interruption.restorer = return_address;
  return_address = word(tally_signal_return);
  registers.resume = enter_at(thread, action.handler);
}

void on_handler_returned(Thread& thread, Registers& registers) {
  auto& context = *at<SignalContext>(registers.rsp());
  const Lock lock;
  const u64 restorer =
      context.interruption.magic == Interruption::kMagic ? context.interruption.restorer : word(tally_restorer);
  const Module* module = known_module_at(restorer);
  if (module != nullptr && module->descriptor != nullptr && !module->is_in_runtime(restorer)) {
    registers.resume = enter_at(thread, restorer);
    if (registers.resume != restorer) return;
  }
  registers.resume = restorer;
  registers.signal_mask = ~u64{0};
  resume(thread, context);
}

void on_sigreturn(Thread& thread, Registers& registers) {
  if (!is_readable(registers.rsp(), sizeof(SignalContext))) return;
  const Lock lock;
  registers.signal_mask = ~u64{0};
  resume(thread, *at<SignalContext>(registers.rsp()));
}

}  // namespace tally::runtime
