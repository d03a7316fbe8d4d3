// Signals are the traps of user mode. They can come between any two blocks, and several at once: then the last one's
// handler runs first, and each handler ends into the next. Unlike in firmware, nothing about that end is a guess: it is
// a sigreturn that has succeeded, and it switches no task.
#include "qemu/plugin/cpu.h"

namespace tally::guest {

// A block that stops early shows its fault. This is the signal that its last instruction may have raised.
VectorKind Cpu::possible_fault(const Block& from) {
  const Instruction& last = from.last;
  if (&from != running_block() || last.flow != Flow::next) return kNoVector;
  if (last.step.accesses > 0) return accesses_of(*progress_) == 0 ? kBadAccessSignal : kNoVector;
  return code_.has_run_past(from) ? kNoVector : kIllegalSignal;
}

void Cpu::take_signal(Block& from, Block& handler) {
  const VectorKind fault = possible_fault(from);
  const bool faulted = (handler.place->vector & fault) != 0;
  Block& ran = faulted ? code_.prefix(from, from.size - 1) : from;
  count(ran);
  level_->interruption = {.from = &ran, .vector = handler.place, .hidden_fault = faulted ? kNoVector : fault};
  enter_handler(handler);
}

// Whether the handler was no trap after all, but the target of an indirect call that returns to `to`.
bool Cpu::was_called(const Place& to) const {
  const Block* caller = in_handler() && level_->stack.depth() == 1 ? level_below()->interruption.from : nullptr;
  return caller != nullptr && caller->last.flow == Flow::call && to.address == caller->last.end();
}

void Cpu::return_from_signal(Block& from, Block& next) {
  returns_from_signal_ = false;
  Place& to = *next.place;
  if (!in_handler() || stack().depth() > 1) {
    // The signal has passed for a call of its handler, or for a thread's start. That frame is now the real one's.
    note_unexplained();
    return stay_in(to);
  }
  close_levels(*task_, task_->levels.size() - 1);
  Level& level = *task_->levels.back();
  if (to.vector == kNoVector || fit(level, to) == Fit::certain) return resume(next, from);

  Interruption& interruption = level.interruption;
  if ((to.vector & interruption.hidden_fault) != 0) {
    interruption.hidden_fault = kNoVector;
    Block& counted = *interruption.from;
    interruption.from = &code_.prefix(counted, counted.size - 1);
    recount(counted, *interruption.from);
  }
  enter_handler(next);
}

// An exception can leave a handler for good. Returns whether the function of `to` is open below it.
bool Cpu::unwind_out_of_signal(const Place& to) {
  for (size_t kept = task_->levels.size() - 1; kept > 0; kept--) {
    if (depth_of(task_->levels[kept - 1]->stack, to) == 0) continue;
    close_levels(*task_, kept);
    run(*task_);
    level_->interruption = {};
    level_->restore = {};
    return unwind_to(to);
  }
  return false;
}

}  // namespace tally::guest
