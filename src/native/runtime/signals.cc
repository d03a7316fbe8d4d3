// A signal takes control away in the middle of a block, and may never give it back. So the place is logged as one where
// flow ends, and that entry is cancelled if the handler returns to it. The handler sees the original address in its
// context, and may change it. Faults that would kill the process are logged too, so that a crash leaves exact counts.
#include "native/runtime/signals.h"

#include "native/abi/position.h"
#include "native/runtime/actions.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/frames.h"
#include "native/runtime/modules.h"
#include "native/runtime/output_file.h"
#include "native/runtime/sites.h"
#include "native/runtime/stepping.h"
#include "native/runtime/threads.h"
#include "native/runtime/timing.h"
#include "native/runtime/trampolines.h"

namespace tally::runtime {
namespace {

// Whether `address` is this routine, in whichever copy of the runtime the module has.
bool is_routine(const Module& module, u64 address, const char* routine) {
  return address == module.begin + module.rewritten->runtime + (word(routine) - word(&tally_header));
}

// Whether the thread is between two of the program's own instructions.
bool is_clean(const Registers& registers, u64 pc) {
  if (registers.outer != nullptr) return false;
  const Module* module = known_module_at(pc);
  if (module == nullptr) return true;
  if (module->is_in_runtime(pc)) return is_routine(*module, pc, tally_signal_return);
  return !module->is_in_copy(pc) || abi::find_copy(module->graph(), module->offset_of(pc)).is_clean;
}

// Whether the sequence at `start` has stepped over the red zone, and has faulted just after that, on its instruction's
// memory operand.
bool is_below_red_zone(u64 start, u64 pc) {
  constexpr u64 kStepSize = 5;
  constexpr u64 kStep = 0x80'24'64'8d'48;  // lea rsp, [rsp - 128]
  // The saving of one register may lie between.
  if (pc - start != kStepSize && pc - start != 2 * kStepSize) return false;
  u64 bytes = 0;
  memcpy(&bytes, at<void>(start), kStepSize);
  return bytes == kStep;
}

// Logs the interrupted place, and shows the handler its original address where the registers fit that.
void log_interruption(Thread& thread, SignalContext& context, bool has_faulted, u8 entry_mode) {
  abi::Window& header = thread.header();
  Interruption& record = context.interruption;
  record = {.copy_pc = context.rip,
            .shown_pc = context.rip,
            .rsp = context.rsp,
            .syscall = header.syscall,
            .entry_mode = entry_mode,
            .had_switched = header.has_switched,
            .has_faulted = has_faulted,
            .magic = Interruption::kMagic};
  interrupt_call(thread, word(&context));
  header.syscall = 0;
  header.has_switched = false;
  const Module* module = known_module_at(context.rip);
  if (module == nullptr || module->descriptor == nullptr || is_routine(*module, context.rip, tally_signal_return))
    return;
  if (module->is_in_runtime(context.rip)) record.logged_pc = context.rip;
  if (module->is_in_copy(context.rip)) {
    const abi::Graph& graph = module->graph();
    const abi::Position position = abi::find_copy(graph, module->offset_of(context.rip));
    // A sequence can fault only where it does what its instruction would have, and has then counted nothing.
    has_faulted &= position.state == abi::Span::body;
    record.logged_pc = has_faulted ? module->begin + position.copy : context.rip;
    // A signal at a function's first instruction leaves a call to count.
    const bool has_arrived = has_faulted || (position.is_clean && position.state <= abi::Span::calling);
    if (has_arrived && position.done == 0 && graph.blocks[position.block].has(abi::kIsEntry)) {
      record.has_faulted_on_entry = true;
      note_interruption(thread, (module->begin + position.original) | abi::kFaultOnEntry, 1);
    }
    record.was_below_red_zone = has_faulted && is_below_red_zone(record.logged_pc, context.rip);
    if (record.was_below_red_zone) record.rsp = context.rsp += TALLY_RED_ZONE;
    if (position.is_clean || has_faulted) record.shown_pc = context.rip = module->begin + position.original;
    if (graph.potentials.size != 0) record.uncharged = static_cast<i32>(abi::uncharged_at(graph, position));
  }
  // In a system call the flow has left the block already.
  if (record.syscall != 0) record.logged_pc = record.uncharged = 0;
  if (record.logged_pc != 0) note_interruption(thread, record.logged_pc, 1);
  charge(thread, record.uncharged);
}

// Back to where the signal came, with the frame as it is now.
Registers* dismiss(Thread& thread, Registers& registers, u8 entry_mode) {
  thread.header().entry_mode = entry_mode;
  *at<u64>(registers.rsp()) = word(tally_restorer);
  registers.resume = word(tally_return);
  return &registers;
}

// The signal comes again once the wrapper has returned, with nothing to catch it.
void raise_fatally(SignalFrame& frame) {
  const Action fatal{};
  const u64 signal = frame.info.signal;
  frame.context.flags &= ~kTrapFlag;
  frame.context.mask &= ~bit_of(signal);
  if (kernel_action(signal, &fatal, nullptr) == 0 &&
      sys(__NR_rt_tgsigqueueinfo, sys(__NR_getpid), sys(__NR_gettid), signal, &frame.info) == 0) {
    return;
  }
  // In a sandbox only SIGTRAP is wrapped for this, and a blocked trap is fatal.
  frame.context.mask |= bit_of(kTrap);
  frame.context.flags |= kTrapFlag;
}

// A handler that is not wrapped may have been told of the wrapper, and call it as the one before itself.
void pass_to_handler(Thread& thread, Registers& registers) {
  const u64 signal = static_cast<u32>(registers.rdi) % kSignals;
  const Action action = thread.group->actions[signal];
  const Lock lock;
  registers.resume =
      action.handler > kIgnore ? enter_by_no_edge(thread, action.handler, registers.rsp()) : word(tally_return);
  if (action.handler != kDefault) return;
  const Action fatal{};
  kernel_action(signal, &fatal, nullptr);
  sys(__NR_tkill, sys(__NR_gettid), signal);
}

// Returns whether the fault was one that the runtime expects, and has dealt with.
bool recover(const Registers& registers, SignalFrame& frame) {
  const Module* module = registers.outer != nullptr ? known_module_at(frame.context.rip) : nullptr;
  if (module != nullptr && module->rewritten != nullptr && is_routine(*module, frame.context.rip, tally_peek_load)) {
    frame.context.rip += tally_peek_failed - tally_peek_load;
    return true;
  }
  return frame.info.signal == kBus && recover_from_full_disk(frame.info.address);
}

// What the kernel would have done for these flags, had the wrapper not needed others.
void apply_flags(Thread& thread, Registers& registers, u64 signal, const Action& action) {
  if (signal == kTrap && ((action.flags & kNoDefer) == 0 || (action.mask & bit_of(kTrap)) != 0) &&
      thread.deferred_count == 0) {
    block_signals(registers);
    registers.signal_mask |= bit_of(kTrap);
  }
  if ((action.flags & kResets) == 0 || !is_fault(signal)) return;
  const Action reset{kDefault, action.flags, action.restorer, action.mask};
  if (signal == kTrap) kernel_action(signal, &reset, nullptr);
  wrap(thread, signal);
}

Registers* deliver(Thread& thread, Registers& registers, SignalFrame& frame, const Action& action, u8 entry_mode) {
  const u64 signal = frame.info.signal;
  SignalContext& context = frame.context;
  if (action.handler == kIgnore) return dismiss(thread, registers, entry_mode);
  if (action.handler == kDefault && !is_fault(signal)) {
    // Another thread has changed the action since the kernel chose it.
    sys(__NR_tkill, sys(__NR_gettid), signal);
    return dismiss(thread, registers, entry_mode);
  }
  {
    const Lock lock;
    log_interruption(thread, context, is_fault(signal) && frame.info.code > 0 && signal != kTrap, entry_mode);
  }
  // The details of a fault may hold the instruction's address too.
  if ((is_fault(signal) || signal == kBadSyscall) && frame.info.address == context.interruption.copy_pc) {
    frame.info.address = context.rip;
  }
  if (action.handler == kDefault) {
    thread.header().syscall = abi::kNotRunning;
    note_ending(thread, abi::ProcessRecord::killed, signal);
    raise_fatally(frame);
    return dismiss(thread, registers, entry_mode);
  }
  const Lock lock;
  apply_flags(thread, registers, signal, action);
  if (context.is_on_other_stack(word(&frame))) thread.header().entry_mode = thread.careful_mode;
  open_signal_frame(thread, word(&context));
  context.interruption.restorer = frame.return_address;
  frame.return_address = word(tally_signal_return);
  registers.rcx = 0;
  registers.resume = enter_by_no_edge(thread, action.handler, registers.rsp());
  return &registers;
}

// A scheduler preempts a function by having a handler push a return address and go on elsewhere, as if by a call.
void follow_preemption(Thread& thread, const SignalContext& context) {
  const Interruption& record = context.interruption;
  const Module* module = known_module_at(record.shown_pc);
  if (record.has_faulted || context.rsp >= record.rsp || module == nullptr || module->descriptor == nullptr) return;
  const abi::Graph& graph = module->graph();
  const abi::Position position = abi::find_original(graph, module->offset_of(record.shown_pc));
  if (!position) return;
  const u64 entry = module->begin + graph.functions[graph.function_of(position.block)].address;
  const u64 return_address = tally_peek(context.rsp);
  if (module->has(abi::kSwapsReturns)) {
    // The function's first instruction will run, which looks like one more call.
    if (return_address == entry) note_interruption(thread, entry | abi::kFaultOnEntry, -1);
  } else if ((return_address == entry || return_address == record.shown_pc) && !process().has_preempted) {
    process().has_preempted = true;
    want_trampolines();
    add_note({abi::Note::preempted});
  }
}

void resume(Thread& thread, SignalContext& context) {
  abi::Window& header = thread.header();
  Interruption& record = context.interruption;
  if (record.magic != Interruption::kMagic) record = {.entry_mode = header.entry_mode};
  record.magic = 0;
  const bool is_unchanged = context.rip == record.shown_pc;
  const bool was_open = close_signal_frame(thread, word(&context));
  header.entry_mode = record.entry_mode == 0 ? 0 : thread.careful_mode;
  header.syscall = is_unchanged ? record.syscall : 0;
  header.has_switched = is_unchanged && record.had_switched;
  if (header.syscall != 0) resume_call(thread, word(&context));
  if (!is_unchanged) {
    // A handler that makes the thread call something moves rsp down a little.
    const bool is_same_stack = was_open && record.rsp - context.rsp < kPage;
    if (is_same_stack) follow_preemption(thread, context);
    context.rip = enter_by_no_edge(thread, context.rip, context.rsp, !is_same_stack);
    return;
  }
  if (!was_open) arrive(thread, context.rsp, destination_at(record.copy_pc), {.has_switched = true});
  charge(thread, -record.uncharged);
  if (record.logged_pc != 0) note_interruption(thread, record.logged_pc, -1);
  if (record.has_faulted_on_entry) note_interruption(thread, record.shown_pc | abi::kFaultOnEntry, -1);
  context.rip = record.copy_pc;
  if (record.was_below_red_zone) context.rsp -= TALLY_RED_ZONE;
}

// The system call that follows sets the mask, so it need not be put back.
void keep_signals_blocked(Registers& registers) { registers.are_signals_blocked = 0; }

}  // namespace

Registers* on_signal(Thread& thread, Registers& given) {
  constexpr i32 kSingleStep = 2;  // TRAP_TRACE
  auto* frame = at<SignalFrame>(given.rsp());
  Registers* registers = &given;
  if (given.rdx != word(&frame->context)) {
    pass_to_handler(thread, given);
    return &given;
  }
  // The wrapper has changed the mode if it is on an alternate stack.
  const auto entry_mode = static_cast<u8>(given.rcx);
  const u64 signal = frame->info.signal = static_cast<i32>(given.rdi);
  Action action = thread.group->actions[signal];
  const bool is_from_processor = is_fault(signal) && frame->info.code > 0;
  const bool is_traced = signal == kTrap && frame->info.code == kSingleStep;
  const bool is_step = is_traced && thread.deferred_count != 0;
  if (is_from_processor && signal != kTrap && recover(given, *frame)) return dismiss(thread, given, entry_mode);
  if (is_from_processor && action.handler == kIgnore && !is_step) action.handler = kDefault;

  // The instruction that faulted would only fault again.
  const bool can_wait =
      (!is_from_processor || (signal == kTrap && !is_traced)) && thread.deferred_count < Thread::kMaxDeferred;
  if ((is_step || can_wait) && !is_clean(given, frame->context.rip) &&
      (is_step || given.outer != nullptr || is_trap_wrapped())) {
    is_step ? keep_stepping(given, frame->context) : defer(thread, given, *frame, action);
    return dismiss(thread, given, entry_mode);
  }
  if (given.outer != nullptr) {
    // The runtime itself has faulted, and may hold the lock.
    raise_fatally(*frame);
    return dismiss(thread, given, entry_mode);
  }
  const bool was_stepping = (frame->context.flags & kTrapFlag) != 0 && thread.deferred_count != 0;
  if (was_stepping && !is_step && thread.deferred_count < Thread::kMaxDeferred) defer(thread, given, *frame, action);
  if (was_stepping || is_step) action = take_deferred(thread, registers, frame);
  thread.header().entry_mode = entry_mode;
  return deliver(thread, *registers, *frame, action, entry_mode);
}

void on_handler_returned(Thread& thread, Registers& registers) {
  auto& context = *at<SignalContext>(registers.rsp());
  const u64 restorer =
      context.interruption.magic == Interruption::kMagic ? context.interruption.restorer : word(tally_restorer);
  const Lock lock;
  const Module* module = known_module_at(restorer);
  if (module != nullptr && module->descriptor != nullptr && !module->is_in_runtime(restorer)) {
    registers.resume = enter_by_no_edge(thread, restorer, registers.rsp());
    if (registers.resume != restorer) return;
  }
  if (!block_signals_unless_deferred(thread, registers)) {
    registers.resume = word(tally_signal_return);
    return;
  }
  keep_signals_blocked(registers);
  registers.resume = restorer;
  resume(thread, context);
}

void before_sigreturn(Thread& thread, Registers& registers) {
  if (!is_readable(registers.rsp(), sizeof(SignalContext))) return;
  if (!block_signals_unless_deferred(thread, registers)) return retry_after_signal(thread, registers);
  keep_signals_blocked(registers);
  const Lock lock;
  resume(thread, *at<SignalContext>(registers.rsp()));
}

}  // namespace tally::runtime
