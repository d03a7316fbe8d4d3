// Two tasks may be preempted at the same instruction, so where a task resumes does not say which one it is. Where its
// registers were saved does. Every way of switching (a handler, a plain function, longjmp) stores the callee-saved
// registers of one task and loads those of another, and QEMU shows a plugin the addresses of both.
#include <algorithm>

#include "qemu/plugin/cpu.h"

namespace tally::guest {
namespace {

constexpr size_t kMaxSearchedTasks = 256;

}  // namespace

void Cpu::note_register_set(Access access, u64 address) {
  if (stopped_) return;
  const OpenFrame& top = stack().top();
  if (access == Access::store) {
    const size_t depth = stack().depth();
    const u64 caller = depth > 1 ? stack()[depth - 2].serial : 0;
    saves_[address] = {task_, task_->levels.size() - 1, depth, top.serial, caller, top.return_address, top.returns};
    task_->has_saves = true;
    return;
  }
  const auto found = saves_.find(address);
  Save* save = found != saves_.end() && found->second.task != nullptr ? &found->second : nullptr;
  if (save != nullptr && save->frame_serial == top.serial) {
    save->task = nullptr;
    return;
  }
  if (save != nullptr && save->level == 0 && !is_open(*save) && !can_return_from(*save)) save = nullptr;
  if (save != nullptr && save->task != task_ && is_suspended_at(*save) &&
      save->task->levels.back()->stack.top().function == top.function) {
    // The other task stopped in this very function, which need not return before it calls others.
    charge();
    run(*std::exchange(save->task, nullptr));
    note_open_node();
  } else if (save != nullptr || level_->restore.owner() == nullptr) {
    level_->restore = {true, save};
  }
}

// Whether the frame that saved the registers has not returned since.
bool Cpu::is_open(const Save& save) const {
  if (save.level >= save.task->levels.size()) return false;
  const CallStack& frames = save.task->levels[save.level]->stack;
  return save.depth <= frames.depth() && frames[save.depth - 1].serial == save.frame_serial;
}

// Whether the task gave up the CPU of its own accord, in the frame that saved the registers.
bool Cpu::is_suspended_at(const Save& save) const {
  if (!is_open(save) || save.level + 1 != save.task->levels.size()) return false;
  const Level& level = *save.task->levels.back();
  return level.stack.depth() == save.depth && level.interruption.from == nullptr && (save.level == 0 || save.depth > 1);
}

// As for a jmp_buf, it is enough that the caller of the frame that saved the registers is still open.
bool Cpu::can_return_from(const Save& save) const {
  if (save.depth < 2 || save.level >= save.task->levels.size()) return false;
  const CallStack& frames = save.task->levels[save.level]->stack;
  return save.depth - 1 <= frames.depth() && frames[save.depth - 2].serial == save.caller_serial;
}

// Follows a transfer into the frame that had saved the registers just loaded, or into its caller, if it is one.
bool Cpu::return_from_save(Place& to) {
  if (level_->restore.owner() == nullptr) return false;
  const Save save = *level_->restore.save;
  const Level* saver = is_open(save) ? save.task->levels[save.level].get() : nullptr;
  const bool is_switch = save.task != task_ && saver != nullptr && saver->interruption.from == nullptr;
  // Code that only copies data returns to its own caller.
  if (to.address == stack().top().return_address && !is_switch) return false;
  const bool returns = to.address == save.return_address && can_return_from(save);
  const bool goes_on = is_switch && !to.is_entry && to.function == saver->stack[save.depth - 1].function;
  if (!returns && !goes_on) return false;

  level_->restore = {};
  close_levels(*save.task, save.level + 1);
  run(*save.task);
  level_->interruption = {};
  level_->restore = {};
  if (returns && save.returns != nullptr) book_.increment(save.returns->count);
  stack().pop_to(returns ? save.depth - 1 : save.depth);
  stay_in(to);
  return true;
}

// Chooses the task that a handler ends into.
void Cpu::switch_by_restore(const Restore& restore) {
  Task* const left = task_;
  if (restore.owner() == nullptr) {
    task_ = &add_task();
    task_->left_for_this = left;
    return;
  }
  Save& save = *restore.save;
  task_ = save.task;
  const bool is_long_jump = task_ == left && can_return_from(save);
  const bool was_preempted = save.level > 0 && !is_suspended_at(save) && !is_long_jump;
  close_levels(*task_, was_preempted ? save.level : save.level + 1);
  Level* level = task_->levels.back().get();
  if (was_preempted) save.task = nullptr;
  if (level == nullptr) return;
  if (!was_preempted) {
    level->restore = restore;
    level->interruption = {};
  }
  level->interruption.by_switch |= task_ != left;
}

// Whether a transfer that fits no open frame is the first of a new task.
bool Cpu::starts_task(const Block& from, const Place& to) const {
  const bool has_restored = level_->restore.happened;
  if (!from.last.on_new_stack) return has_restored && to.is_entry && from.last.flow == Flow::ret;
  return (to.is_entry || to.function == nullptr) && (has_restored || level_->stack.depth() > 1);
}

Cpu::Task& Cpu::add_task() {
  Task& task = tasks_.emplace_back();
  task.levels.emplace_back();
  return task;
}

void Cpu::begin_task(Task& task, Place& entry) {
  const ThreadKind kind = is_user_mode() ? ThreadKind::fiber : ThreadKind::task;
  const bool is_past_limit = task_contexts_ >= book_.request().numbers.max_contexts;
  if (is_past_limit && other_tasks_ == nullptr) other_tasks_ = &contexts_.emplace_back(book_, kind, nullptr, 0);
  if (is_past_limit) return begin_task(task, entry, *other_tasks_);
  task_contexts_++;
  begin_task(task, entry, contexts_.emplace_back(book_, kind, &code_.function_of(entry), book_.next_task_id()));
}

void Cpu::begin_task(Task& task, Place& entry, Context& context) {
  task.levels.front() = new_level(context, &context == other_tasks_);
  run(task);
  const Function& function = code_.function_of(entry);
  stack().push(function, entry.is_entry, kNoAddress, nullptr, next_serial_++);
  book_.increment(code_.entries(entry));
}

// The last resort, for a switch that saves no whole set of registers.
Cpu::Task* Cpu::find_task_resuming_at(const Place& to) {
  for (size_t i = tasks_.size() - std::min(tasks_.size(), kMaxSearchedTasks); i < tasks_.size(); i++) {
    const Level* level = tasks_[i].levels.back().get();
    if (&tasks_[i] != task_ && level != nullptr && !to.is_entry && fit(*level, to) == Fit::certain) return &tasks_[i];
  }
  return nullptr;
}

std::unique_ptr<Cpu::Level> Cpu::new_level(Context& context, bool is_folded) {
  return std::make_unique<Level>(Level{CallStack(book_, tree_, row_, context, is_folded)});
}

// Gives the CPU to the innermost level of `task`.
void Cpu::run(Task& task) {
  Level* next = task.levels.back().get();
  if (level_ != nullptr && level_ != next) stack().suspend();
  task_ = &task;
  level_ = next;
  stack().resume();
  row_.lane = stack().lane();
}

}  // namespace tally::guest
