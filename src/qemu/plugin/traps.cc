// QEMU does not tell a plugin about traps. A trap shows as a block that the one before cannot reach; after an indirect
// transfer, which can reach anything, as a block that is known to be a vector.
#include "qemu/plugin/cpu.h"

namespace tally::guest {
namespace {

// Handlers that never end, such as a scheduler's idle loop, would pile up for ever.
constexpr size_t kMaxOpenLevels = 1 << 16;
constexpr u64 kLongestInstruction = 4;

}  // namespace

bool Cpu::is_trap(const Block& from, const Place& to) const {
  const Instruction& last = from.last;
  if (last.flow == Flow::system_call) {
    const bool is_restarted = to.address == last.address;
    return to.address == last.end() ? to.vector != kNoVector && to.is_entry : !is_restarted;
  }
  if (last.falls_through() && to.address == last.end()) return false;
  if (!last.indirect) return last.flow == Flow::next || to.address != last.target;
  if (to.vector != kNoVector) return from.calls_handler != &to;

  // Handlers can be installed unseen. An untouched return that misses its caller and hits a function has met one.
  const CallStack& frames = level_->stack;
  return last.flow == Flow::ret && to.is_entry && frames.top().return_address != to.address && frames.depth() > 1 &&
         !last.edits_return && !last.on_new_stack && !level_->restore.happened && !is_user_mode();
}

// A block that stops early shows its fault. Its last instruction does not, unless it lacks a memory access.
bool Cpu::has_faulted(const Block& from, const Place& vector) {
  const Instruction& last = from.last;
  if (&from != running_block() || vector.vector == kInterrupts) return false;
  if (last.step.accesses > 0) return accesses_of(*progress_) == 0 && vector.vector == kFaults;
  if (last.flow != Flow::next || last.invites_trap) return false;
  return vector.vector == kFaults || (from.ends_for_no_reason && !code_.has_run_past(from));
}

void Cpu::take_trap(Block& from, Block& vector) {
  const bool faulted = has_faulted(from, *vector.place);
  Block& ran = faulted ? code_.prefix(from, from.size - 1) : from;
  count(ran);
  if (vector.place == reset_) {
    close_levels(*task_, 1);
    return begin_task(add_task(), *vector.place, contexts_.front());
  }
  if (ran.last.flow == Flow::trap_return || ends_handler(ran, nullptr)) {
    leave_handler(ran);  // one handler is chained to the next
  } else {
    if (!faulted) note_handler_state(ran.last);
    const bool is_sure = !faulted || vector.place->vector == kFaults;
    level_->interruption = {&ran, vector.place, is_sure ? nullptr : &from};
  }
  enter_handler(vector);
}

void Cpu::enter_handler(Block& vector) {
  Place& place = *vector.place;
  if (place.vector == kNoVector) code_.add_vector({place.address});
  Context*& context = interrupts_[&place];
  if (context == nullptr) {
    Place& handler = code_.handler_of(vector);
    Context*& shared = interrupts_[&handler];
    const u64 id = is_user_mode() ? contexts_.front().row.id : place.vector_number;
    if (shared == nullptr)
      shared = &contexts_.emplace_back(book_, ThreadKind::interrupt, &code_.function_of(handler), id);
    context = shared;
  }
  auto& levels = task_->levels;
  if (levels.size() > kMaxOpenLevels) close_levels(*task_, kMaxOpenLevels);
  levels.push_back(new_level(*context, levels.size() > book_.request().numbers.max_contexts));
  run(*task_);
  const Function& function = code_.function_of(place);
  stack().push(function, place.is_entry, kNoAddress, nullptr, next_serial_++);
  book_.increment(code_.entries(place));
}

// Whether a return or indirect jump, which does not go to its caller, ends a handler. `to` is null if a trap hides it.
bool Cpu::ends_handler(const Block& from, const Place* to) const {
  const Instruction& last = from.last;
  const Restore& restore = level_->restore;
  if (is_user_mode()) return to != nullptr && was_called(*to);
  const Task* owner = restore.owner();
  if (to != nullptr && owner != nullptr && owner != task_ && restore.save->level > 0 && last.on_new_stack &&
      !to->is_entry && to->function != level_->stack.top().function) {
    return true;  // a plain return to a task that was preempted
  }
  if (!in_handler() || !last.indirect || last.flow == Flow::call) return false;
  const bool is_bottom = level_->stack.depth() == 1;
  // A jump table or a tail call, which may lead to the very place where the interrupted code is.
  const bool is_plain_jump = last.flow == Flow::jump && !restore.happened && !last.on_new_stack;
  if (is_plain_jump && !is_bottom) return false;
  const Level* below = level_below();
  const Fit resumes = to != nullptr && below != nullptr ? fit(*below, *to) : Fit::no;
  if (resumes == Fit::certain || (resumes == Fit::possible && from.ends_handlers)) return true;
  if (!code_.decoder().handlers_return_like_functions()) return false;

  if (to == nullptr)
    return is_bottom && !last.conditional && (last.flow == Flow::ret || restore.happened || from.ends_handlers);
  if (!to->is_entry && to->function != nullptr && to->function == level_->stack.top().function) return false;
  return (restore.happened && owner != task_) || last.on_new_stack || (is_bottom && last.flow == Flow::ret);
}

// Afterwards the innermost level of the current task waits to be resumed.
void Cpu::leave_handler(Block& from) {
  from.ends_handlers = level_->stack.depth() == 1;
  const Restore restore = std::exchange(level_->restore, {});
  if (in_handler()) close_levels(*task_, task_->levels.size() - 1);
  if (restore.happened) switch_by_restore(restore);
  Level* level = task_->levels.back().get();
  if (level != nullptr && level->interruption.from == nullptr) level->interruption.from = &from;
}

void Cpu::close_levels(Task& task, size_t keep) {
  for (; task.levels.size() > keep; task.levels.pop_back()) {
    task.levels.back()->stack.close();
    if (task.levels.back().get() == level_) level_ = nullptr;
  }
}

void Cpu::note_handler_state(const Instruction& instruction) {
  if (!instruction.sets_resume_address) return;
  Level* below = in_handler() ? level_below() : level_;
  if (below == nullptr) return;
  below->interruption.resume_address_set = true;
  below->interruption.fault_stepped_over |= instruction.steps_over_fault;
}

// Whether a suspended level can be going on at `to`.
Cpu::Fit Cpu::fit(const Level& level, const Place& to) const {
  const Interruption& interruption = level.interruption;
  if (interruption.from == nullptr) return Fit::no;
  const Instruction& last = interruption.from->last;
  const bool fits_return = to.address == level.stack.top().return_address;
  if (interruption.vector == nullptr) {
    const bool fits_save = level.restore.owner() != nullptr && to.address == level.restore.save->return_address;
    return fits_return || fits_save ? Fit::certain : Fit::no;
  }
  if (last.falls_through() && to.address == last.end()) return Fit::certain;
  if (last.flow == Flow::system_call) return to.address == last.address ? Fit::certain : Fit::no;
  if (last.flow == Flow::next) return Fit::no;
  if (!last.indirect) return to.address == last.target ? Fit::certain : Fit::no;
  if (last.flow == Flow::call) {
    if (to.address == last.end()) return Fit::certain;  // the "trap" was this call
    return to.is_entry || to.function == nullptr || is_user_mode() ? Fit::possible : Fit::no;
  }
  if (fits_return) return Fit::certain;
  if (is_user_mode()) return Fit::possible;
  const bool is_plain_return = last.flow == Flow::ret && !last.edits_return && !last.on_new_stack;
  return is_plain_return && to.is_entry && !level.restore.happened ? Fit::no : Fit::possible;
}

void Cpu::resume(Block& next, const Block& exit) {
  Place& to = *next.place;
  if (task_->levels.back() == nullptr) {
    // A load of registers from a place not seen before starts a task, unless it was only data.
    Task* left = task_->left_for_this;
    const Level* old = left->levels.back().get();
    const Fit old_fit = old != nullptr ? fit(*old, to) : Fit::no;
    if (old_fit == Fit::no || (exit.last.on_new_stack && (old_fit == Fit::possible || to.is_entry)))
      return begin_task(*task_, to);
    if (task_ == &tasks_.back() && !task_->has_saves) tasks_.pop_back();
    task_ = left;
  }
  const Fit how = fit(*task_->levels.back(), to);
  const Interruption interruption = std::exchange(task_->levels.back()->interruption, {});
  if (settle_doubtful_instruction(interruption, next)) return;
  if (how == Fit::no) return resume_elsewhere(interruption, next, exit);
  run(*task_);
  Block& from = *interruption.from;
  if (interruption.vector == nullptr) return return_to(from, next);
  if (from.last.flow != Flow::call || !from.last.indirect || to.address != from.last.end()) return follow(from, next);
  if (interruption.vector->vector == kFaults || interruption.resume_address_set) return;  // a call to nowhere
  from.calls_handler = interruption.vector;
  note_unexplained();
}

// How a handler resumes can show that the guess about the last instruction before the trap was wrong.
bool Cpu::settle_doubtful_instruction(const Interruption& interruption, Block& next) {
  Block& from = *interruption.from;
  const u64 address = next.place->address;
  Block* whole = interruption.whole;
  const bool did_complete = whole != nullptr && address == whole->last.end() && !interruption.resume_address_set &&
                            !code_.decoder().handlers_return_like_functions();
  const bool was_counted = from.size > 0 && from.last.flow == Flow::next && from.last.step.accesses == 0;
  const bool was_refused =
      address == from.last.address || (interruption.fault_stepped_over && address == from.last.end());
  const bool did_fault = interruption.vector != nullptr && was_counted && was_refused && !interruption.by_switch;
  if (!did_complete && !did_fault) return false;

  recount(from, did_complete ? *whole : code_.prefix(from, from.size - 1));
  if (did_complete) follow(*whole, next);
  return true;
}

// Corrects the count of the block that a trap has cut into.
void Cpu::recount(Block& counted, Block& ran) {
  run(*task_);
  note_open_node();
  std::atomic_ref(counted.row->count)--;
  book_.increment(ran.row->count);
  row_.clock = row_.clock - counted.size + ran.size;
  charge();
}

// Why a task that was not about to run `to` is there. `exit` has ended the handler.
Cpu::Detour Cpu::explain_detour(const Interruption& interruption, const Place& to, const Instruction& exit) const {
  const bool is_same_task = !interruption.by_switch && !exit.on_new_stack;
  if (interruption.vector == nullptr) {
    const bool is_unprepared = exit.flow == Flow::trap_return && !interruption.resume_address_set;
    if (is_unprepared && !interruption.by_switch) return Detour::missed_trap;
  } else {
    const Instruction& last = interruption.from->last;
    const bool is_near = to.address - last.end() <= kLongestInstruction;
    if (is_near && (!to.is_entry || last.falls_through())) return Detour::skipped_fault;
    if (to.is_entry && is_same_task && interruption.vector->vector == kFaults) return Detour::injected_call;
    const bool may_chain = code_.decoder().handlers_return_like_functions() && last.flow != Flow::system_call;
    if (to.is_entry && is_same_task && may_chain && !exit.edits_return) return Detour::unknown_vector;
  }
  const bool changes_image = task_->levels.back()->stack.top().function->image != to.image;
  const bool is_unnamed_start = to.function == nullptr && (interruption.by_switch || changes_image);
  return to.is_entry || is_unnamed_start ? Detour::new_task : Detour::unwinding;
}

// The handler has changed where its task goes on.
void Cpu::resume_elsewhere(const Interruption& interruption, Block& next, const Block& exit) {
  Place& to = *next.place;
  const bool was_trapped = interruption.vector != nullptr;
  const Detour detour = explain_detour(interruption, to, exit.last);
  Task* const other = detour != Detour::skipped_fault ? find_task_resuming_at(to) : nullptr;
  if (other == nullptr && detour == Detour::new_task && is_user_mode()) note_unexplained();  // or an injected call
  if (other != nullptr || detour == Detour::unknown_vector || detour == Detour::new_task) {
    if (was_trapped) task_->levels.back()->interruption = interruption;  // this task stays suspended
    if (other == nullptr) return detour == Detour::new_task ? begin_task(add_task(), to) : enter_handler(next);
    task_ = other;
    return resume(next, exit);
  }
  run(*task_);
  if (detour == Detour::injected_call) {
    book_.increment(code_.entries(to));
    return stack().push(*to.function, true, interruption.from->last.end(), nullptr, next_serial_++);
  }
  const bool is_lost = detour == Detour::unwinding && !unwind_to(to) && (was_trapped || to.function != nullptr);
  if (is_lost || detour == Detour::missed_trap) note_unexplained();
  stay_in(to);
}

}  // namespace tally::guest
