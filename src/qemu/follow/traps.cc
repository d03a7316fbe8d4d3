#include "qemu/follow/traps.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace tally::guest {
namespace {

// Handlers that never end, and diversions that never come back, would pile up for ever.
constexpr size_t kMaxNesting = 256;
constexpr u64 kStackAlignment = 8;

size_t nesting_of(const Activation* activation) {
  size_t nesting = 0;
  for (; activation != nullptr && activation->is_handler(); activation = activation->interrupted) nesting++;
  return nesting;
}

}  // namespace

// A block that stops early shows its fault by its progress. Its last instruction does not, unless it lacks an access.
Block& TrapFollower::completed_part(Block& whole, Block& reached, u64 progress, const Trap& trap) {
  Code& code = core_.guest.code;
  const Instruction& last = reached.last;
  if (trap.fault_address) {
    const auto faulted = std::ranges::find(whole.instructions, *trap.fault_address, &Instruction::address);
    if (faulted == whole.instructions.end() || faulted->flow == Flow::system_call) return reached;
    return code.prefix(whole, static_cast<u32>(faulted - whole.instructions.begin()));
  }
  if (&reached != &whole || (trap.kind != Trap::Kind::fault && trap.kind != Trap::Kind::unknown)) return reached;
  const bool may_have_faulted = last.row.accesses > 0 ? accesses_of(progress) == 0 && !last.conditional
                                                      : last.flow == Flow::next && !last.invites_trap;
  if (!may_have_faulted) return reached;
  if (trap.kind == Trap::Kind::fault) return code.prefix(whole, whole.size - 1);
  if (!whole.is_cut_short && !code.has_run_past(whole)) core_.guest.file.note(kUnknownFault);
  return reached;
}

void TrapFollower::enter(Block& from, const Instruction* faulted, Block& vector, const Trap& trap) {
  const u64 expected_sp = core_.sp + from.stack.change;
  const bool is_sp_known = trap.interrupted_sp || from.stack.write == StackWrite::fixed;
  core_.move_stack_pointer(from, from.last.end(), trap.interrupted_sp.value_or(expected_sp));
  if (trap.kind == Trap::Kind::fault) note_fault(from, faulted);

  Location& to = *vector.location;
  const bool is_probe = trap.kind == Trap::Kind::fault && !to.is_entry && to.function == core_.frames().top().function;
  if (is_probe && to.function != nullptr && !core_.running->is_handler() && to.address - from.last.end() < 64) {
    core_.sp = core_.model->stack_pointer();
    return;
  }
  if (core_.running->has_moved && is_sp_known && !core_.running->is_handler()) {
    if (calls_.finish_switch_early(false)) core_.running->has_moved = true;
  }
  Activation& interrupted = *core_.running;
  if (interrupted.kind == Activation::Kind::scheduler) core_.note_idle();
  if (interrupted.interruptions.size() >= kMaxNesting)
    interrupted.interruptions.erase(interrupted.interruptions.begin());
  interrupted.interruptions.push_back({&from, interrupted.frames.depth(), core_.sp, is_sp_known, interrupted.has_moved,
                                       core_.model->hash_callee_saved()});
  if (trap.pushed_bytes > 0 && is_sp_known && !interrupted.has_moved) {
    core_.note_stack_use(interrupted, (core_.sp - trap.pushed_bytes) & ~(kStackAlignment - 1));
  }
  core_.suspend();
  start_handler(&interrupted, vector, trap);
}

// A jump to a bad address has completed, but it is what the user wants to see.
void TrapFollower::note_fault(const Block& from, const Instruction* faulted) {
  ContextFigures& figures = core_.context().figures;
  figures.faults++;
  figures.last_fault = from.in_image(faulted != nullptr ? faulted->address : from.last.address);
}

Context& TrapFollower::context_for(Location& vector, const Trap& trap) {
  // A signal handler has one row, whichever signals it serves.
  const bool is_user_mode = core_.guest.file.status().is_user_mode;
  Context*& context = contexts_[{&vector, is_user_mode ? Trap::Kind::unknown : trap.kind, trap.number}];
  if (context != nullptr) return *context;
  const u64 id = is_user_mode ? gettid() : trap.number;
  ContextRow row{ThreadKind::interrupt, core_.guest.code.function_of(vector).index, id, core_.number};
  std::snprintf(row.cause, sizeof row.cause, "%s", core_.model->cause_of(trap).c_str());
  return *(context = &activations_.add_context(row, true));
}

void TrapFollower::start_handler(Activation* interrupted, Block& vector, const Trap& trap) {
  Location& to = *vector.location;
  if (!to.is_vector) core_.guest.code.add_vector({to.address, kNone});
  if (nesting_of(interrupted) >= kMaxNesting) {
    core_.guest.file.note_unknown_transfer(to.in_image);
    activations_.close(*std::exchange(interrupted, interrupted->interrupted));
  }
  core_.sp = core_.model->stack_pointer();
  Activation& handler = activations_.add(context_for(to, trap), Activation::Kind::handler, core_.sp);
  if (interrupted != nullptr) {
    activations_.link(*interrupted, handler);
    handler.shares_stack = !interrupted->has_moved && interrupted->sp - core_.sp < trap.pushed_bytes + kStackAlignment;
  }
  core_.start(handler, to);
  const bool is_jump = vector.size == 1 && vector.last.flow == Flow::jump && !vector.last.conditional;
  const bool is_function =
      core_.model->convention().handlers_return_like_functions || core_.guest.file.status().is_user_mode;
  if (!is_function && (is_jump || !to.is_entry)) core_.frames().let_top_give_way();
}

std::optional<Trap> TrapFollower::leave(Block& from, Block& next, bool is_chained) {
  TrapModel& model = *core_.model;
  Location& to = *next.location;
  Activation& leaving = *core_.running;
  const bool is_fixed = from.stack.write == StackWrite::fixed;
  const u64 own_sp = core_.sp + from.stack_change(to.address);
  const u64 new_sp = model.stack_pointer();
  core_.move_stack_pointer(from, to.address, is_fixed ? own_sp : new_sp);
  if (!leaving.has_moved) leaving.sp = core_.sp;
  leaving.has_moved |= new_sp != core_.sp;
  core_.sp = new_sp;

  const bool is_handler = leaving.is_handler();
  if (is_handler) note_diversion(leaving);
  Activation* below = is_handler ? leaving.interrupted : nullptr;
  const Resumption found = core_.find_resumption(to, is_handler ? below : &leaving);
  const std::optional<u64> handler_sp = is_handler ? std::optional(leaving.stack_top) : std::nullopt;
  is_chained |=
      found.fit != Fit::exact && model.is_chained(to, found.fit == Fit::close && found.interruption, handler_sp);
  if (is_chained) {
    const Trap trap = model.describe({from, to, leaving});
    below = leaving.interrupted;  // another CPU may have resumed it since
    is_handler ? core_.close_running() : core_.suspend();
    if (trap.interrupted_sp && !core_.guest.file.status().is_user_mode)
      below = activations_.interrupted_at(*trap.interrupted_sp);
    start_handler(below, next, trap);
    return trap;
  }

  // A switch routine may end by a trap return too. The handler that has called it can then be resumed later.
  const bool may_be_asleep = !model.convention().handlers_return_like_functions && leaving.frames.has_open_calls() &&
                             leaving.interrupted != nullptr && leaving.interrupted->kind == Activation::Kind::task;
  if (is_handler) may_be_asleep ? core_.suspend() : core_.close_running();
  if (found.fit != Fit::none) {
    calls_.resume(found, next);
  } else if (calls_.enter_scheduler(next)) {
    core_.guest.code.count_edge(core_.guest.code.entry_edge(to));
  } else if (!divert(from, next)) {
    if (!is_handler) {
      go_on_without_handler(from, next);
    } else {
      to.may_start_function() ? core_.start_task(to) : calls_.lose_track(next);
    }
  }
  return std::nullopt;
}

// Notes where a handler sends a task on another stack, as for a system call. The task may be preempted before it has
// run an instruction there, and then nothing else would tell it from a new one.
void TrapFollower::note_diversion(Activation& handler) {
  Activation* task = handler.interrupted;
  if (task == nullptr || task->kind != Activation::Kind::task || task->interruptions.empty()) return;
  Interruption& interruption = task->interruptions.back();
  if (core_.model->convention().handlers_return_like_functions) {
    if (!handler.process_stack || handler.has_restored_task) return;
  } else if (interruption.from->last.flow != Flow::system_call || interruption.registers == task->first_registers ||
             interruption.sp == core_.sp) {
    return;
  }
  if (interruption.registers != core_.model->hash_callee_saved()) return;
  activations_.unindex(*task);
  interruption.diverted_to = task->sp = handler.process_stack.value_or(core_.sp);
  activations_.index(*task);
}

Activation* TrapFollower::find_diverted_task(const Block& from, const Location& to) {
  TrapModel& model = *core_.model;
  const u64 reach = model.convention().largest_context;
  if (Activation* task = activations_.diverted_to(to, core_.sp, model.hash_callee_saved(), reach)) return task;
  // A kernel may give a signal handler fresh registers, as it does a new task. But the handler starts with interrupts
  // masked, and just below the task's saved registers, which take as many bytes as the trap return has just popped.
  if (to.has_started_task || !model.are_interrupts_masked().value_or(false)) return nullptr;
  if (to.has_diverted_task) return activations_.interrupted_above(core_.sp, 1, reach);
  return from.stack.change > 0 ? activations_.interrupted_above(core_.sp, from.stack.change, from.stack.change)
                               : nullptr;
}

// The new code lies on top of the frames that were interrupted, though it cannot return to them.
bool TrapFollower::divert(const Block& from, Block& next) {
  const u64 reach = core_.model->convention().largest_context;
  Activation* task = find_diverted_task(from, *next.location);
  if (task == nullptr) return false;
  next.location->has_diverted_task = true;
  Interruption& interruption = task->interruptions.back();
  interruption.diverted_to.reset();
  const bool is_on_same_stack = interruption.sp + interruption.from->stack.change_if_taken - core_.sp <= reach;
  core_.run(*task);
  activations_.close_handlers(*task);
  if (is_on_same_stack) core_.note_stack_use(*task, core_.sp);
  core_.accept_move();
  task->frames.pop_to(interruption.depth);
  core_.start(*task, *next.location);
  return true;
}

// A trap return outside any handler drops to a lower privilege, or starts a task.
void TrapFollower::go_on_without_handler(Block& from, Block& next) {
  Location& to = *next.location;
  Code& code = core_.guest.code;
  if (core_.guest.file.status().is_user_mode) return calls_.lose_track(next);
  CallStack& frames = core_.frames();
  const bool has_moved = core_.running->has_moved;
  const bool starts_other_image = frames.top().function->image != to.in_image.image;
  if (starts_other_image || (has_moved && calls_.starts_task(from, next))) return core_.start_task(to);
  const bool is_return = to.address == frames.top().return_address;
  const bool is_elsewhere = !is_return && !frames.top().function->may_hold(to);
  if (has_moved && is_elsewhere && !to.may_start_function() && core_.running->kind != Activation::Kind::startup) {
    return calls_.lose_track(next);
  }
  const u32 edge = is_return ? frames.start_of_run().site : code.edge(from, to, EdgeKind::jump);
  code.count_edge(edge);
  if (is_return) frames.pop_run();
  if (has_moved) core_.accept_move();
  calls_.reach(to, edge);
}

}  // namespace tally::guest
