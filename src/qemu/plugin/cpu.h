// Follows one CPU, or one thread in user mode, from block to block, without reading any register.
//
// A block is settled when the next one begins, since only then is it known how far it got and where it went.
// cpu.cc does that, and follows calls and returns; traps.cc and signals.cc enter and leave handlers; tasks.cc switches
// tasks.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "qemu/plugin/call_stack.h"

namespace tally::guest {

// This runs for nearly every block. One comparison shows both which block ran before, and that it ran to its end.
template <bool kIsShared>
[[gnu::always_inline]] inline bool take_shortcut(CpuRow& cpu, u64& progress, BlockRow& next) {
#pragma GCC unroll 4
  for (Shortcut& shortcut : next.shortcuts) {
    if (std::atomic_ref(shortcut.progress).load(std::memory_order_acquire) != progress) continue;
    const u64 clock = cpu.clock + shortcut.steps;
    if (clock >= cpu.check_at.load(std::memory_order_relaxed)) return false;
    if constexpr (kIsShared) {
      std::atomic_ref(shortcut.count).fetch_add(1, std::memory_order_relaxed);
    } else {
      shortcut.count++;
    }
    cpu.clock = clock;
    cpu.progress = progress = next.first_progress;
    return true;
  }
  return false;
}

class Cpu {
 public:
  // `progress` is where QEMU adds up the progress of blocks, if that is not the CPU's row.
  Cpu(Book& book, Code& code, u64* progress);

  CpuRow& row() { return row_; }

  // For a block that take_shortcut has refused, these are tried in turn. The first must not call or allocate.
  bool repeat_habit(const BlockRow& next);
  void settle(Block& next);

  void add_progress(u64 amount) { *progress_ += amount; }

  // For each memory access of an instruction that has a register_set.
  void note_access(const Instruction& instruction, u64 address) {
    const std::pair run(&instruction, row_.clock);
    if (std::exchange(noted_, run) == run) return;
    note_register_set(instruction.register_set, address + instruction.register_offset);
  }

  void set_resting(bool resting);
  void note_signal_return() { returns_from_signal_ = true; }
  void continue_in_child(u64 progress);

 private:
  struct Task;

  // The last store of callee-saved registers to some address.
  struct Save {
    Task* task = nullptr;  // null once the registers have been taken back for good
    size_t level = 0;
    size_t depth = 0;
    u64 frame_serial = 0;
    u64 caller_serial = 0;
    u64 return_address = kNoAddress;
    EdgeRow* returns = nullptr;
  };

  // A load of callee-saved registers that is not just an epilogue. The next transfer shows what it was for.
  struct Restore {
    bool happened = false;
    Save* save = nullptr;  // null if the registers were never stored there, as for a new task

    Task* owner() const { return save != nullptr ? save->task : nullptr; }
  };

  // What a trap has cut into. A trap hides where the last block went, so that is settled on resuming.
  struct Interruption {
    Block* from = nullptr;
    const Place* vector = nullptr;        // null if the stack left the CPU by a call, and now `from` returns to it
    Block* whole = nullptr;               // `from` with one more instruction, if that is only thought to have faulted
    VectorKind hidden_fault = kNoVector;  // a signal that the last instruction may have raised, under the first one
    bool resume_address_set = false;
    bool fault_stepped_over = false;
    bool by_switch = false;
  };

  // A task's own stack is its first level, and each handler that is open on top of it is another.
  struct Level {
    CallStack stack;
    Interruption interruption;
    Restore restore;
  };

  struct Task {
    std::vector<std::unique_ptr<Level>> levels;  // the first is null until the task's first instruction is known
    Task* left_for_this = nullptr;               // until then: the task that may be going on after all
    bool has_saves = false;
  };

  struct CachedEdge {
    const Block* from = nullptr;
    const Place* to = nullptr;
    EdgeRow* row = nullptr;
  };

  enum class Effect : u8 { jump, call, ret };

  // An ordinary call, return or jump that has been followed before, with all that it takes to do so again.
  struct alignas(64) Habit {
    u64 progress = 0;
    const BlockRow* to = nullptr;
    u64* count = nullptr;
    const Function* function = nullptr;
    u64 return_address = 0;
    EdgeRow* returns = nullptr;
    u32 steps = 0;
    Effect effect = Effect::jump;
    bool is_entry = false;
  };

  enum class Fit : u8 { no, possible, certain };

  enum class Detour : u8 {
    skipped_fault,
    injected_call,   // a fault handler has made the task call a function
    unknown_vector,  // another handler, which no table lists, is chained to this one
    new_task,
    unwinding,    // to a function that is open further out
    missed_trap,  // the first trap to an unknown vector has passed for an indirect call
  };

  // cpu.cc
  Block* running_block();
  std::array<Habit, 2>& habit_slots(const BlockRow& next) {
    return habits_[((*progress_ >> 32) * 0x9e5U + (next.first_progress >> 32)) % habits_.size()];
  }
  const Habit* find_habit(const BlockRow& next) {
    for (const Habit& habit : habit_slots(next)) {
      if (habit.progress == *progress_ && habit.to == &next) return &habit;
    }
    return nullptr;
  }
  void form_habit(const Block& from, const Block& next, Effect effect, const EdgeRow& edge);
  void leave_block(Block& whole, Block& next);
  void begin_first_task(Place& entry);
  void note_open_node() { row_.node = stack().top().node; }
  bool stop_at_limit(Block& from);
  void count(Block& block);
  void count_crossings(const Block& block);
  void charge() { tree_[row_.node].self += row_.clock - std::exchange(row_.charged_until, row_.clock); }
  void follow(Block& from, Block& next);
  void go_on(Block& from, Block& next, EdgeKind kind);
  void call(Block& from, Block& next);
  void jump_indirectly(Block& from, Block& next);
  void return_to(Block& from, Block& next);
  void return_from_top(Place& to);
  void return_astray(Block& from, Place& to);
  static size_t depth_of(const CallStack& frames, const Place& place);
  bool unwind_to(const Place& to);
  void stay_in(Place& place);
  EdgeRow& edge(const Block& from, const Place& to, EdgeKind kind);
  void note_unexplained() { book_.increment(book_.status().unexplained); }

  // traps.cc
  bool is_trap(const Block& from, const Place& to) const;
  bool has_faulted(const Block& from, const Place& vector);
  void take_trap(Block& from, Block& vector);
  void enter_handler(Block& vector);
  bool ends_handler(const Block& from, const Place* to) const;
  void leave_handler(Block& from);
  void note_handler_state(const Instruction& instruction);
  void resume(Block& next, const Block& exit);
  Fit fit(const Level& level, const Place& to) const;
  bool settle_doubtful_instruction(const Interruption& interruption, Block& next);
  void recount(Block& counted, Block& ran);
  Detour explain_detour(const Interruption& interruption, const Place& to, const Instruction& exit) const;
  void resume_elsewhere(const Interruption& interruption, Block& next, const Block& exit);
  void close_levels(Task& task, size_t keep);

  // signals.cc
  VectorKind possible_fault(const Block& from);
  void take_signal(Block& from, Block& handler);
  bool was_called(const Place& to) const;
  void return_from_signal(Block& from, Block& next);
  bool unwind_out_of_signal(const Place& to);

  // tasks.cc
  void note_register_set(Access access, u64 address);
  bool is_open(const Save& save) const;
  bool is_suspended_at(const Save& save) const;
  bool can_return_from(const Save& save) const;
  bool return_from_save(Place& to);
  void switch_by_restore(const Restore& restore);
  bool starts_task(const Block& from, const Place& to) const;
  Task& add_task();
  void begin_task(Task& task, Place& entry, Context& context);
  void begin_task(Task& task, Place& entry);
  Task* find_task_resuming_at(const Place& to);
  std::unique_ptr<Level> new_level(Context& context, bool is_folded);
  void run(Task& task);

  CallStack& stack() { return level_->stack; }
  Level* level_below() const { return task_->levels.end()[-2].get(); }
  bool is_user_mode() const { return book_.status().is_user_mode; }
  bool in_handler() const { return task_->levels.size() > 1; }
  bool in_firmware_handler() const { return in_handler() && !is_user_mode(); }

  u64* progress_;
  std::pair<const Instruction*, u64> noted_;  // the last one whose first access has been seen, and when
  CpuRow& row_;
  Book& book_;
  Code& code_;
  Level* level_ = nullptr;  // the one that runs
  Task* task_ = nullptr;
  u64 next_serial_ = 1;
  const Place* reset_ = nullptr;
  bool returns_from_signal_ = false;
  bool stopped_ = false;
  u64 reported_clock_ = 0;  // what this CPU has added to the count for the instruction limit

  std::deque<Task> tasks_;
  std::deque<Context> contexts_;  // the first is the CPU's own
  size_t task_contexts_ = 0;
  Context* other_tasks_ = nullptr;
  std::unordered_map<const Place*, Context*> interrupts_;  // by vector and by handler
  std::unordered_map<u64, Save> saves_;
  CallTree tree_;
  std::array<CachedEdge, 512> edges_;
  std::array<std::array<Habit, 2>, 1024> habits_;  // the newer one first
};

inline bool Cpu::repeat_habit(const BlockRow& next) {
  const Habit* found = find_habit(next);
  if (found == nullptr) return false;
  const Habit& habit = *found;
  CpuRow& row = row_;
  const u64 clock = row.clock + habit.steps;
  if (clock >= row.check_at.load(std::memory_order_relaxed) || next.is_vector || level_->restore.happened) return false;

  CallStack& frames = stack();
  const u32 old_node = row.node;
  u32 node = old_node;
  if (habit.effect == Effect::ret) {
    node = frames.try_pop(habit.return_address);
  } else if (habit.effect == Effect::call) {
    node = frames.try_push(old_node, *habit.function, habit.return_address, habit.returns, next_serial_++);
  } else if (habit.function != nullptr && habit.function != frames.top().function) {
    node = frames.try_replace_top(*habit.function, habit.is_entry);
  }
  if (node == kNone) return false;
  book_.increment(*habit.count);
  tree_[old_node].self += clock - row.charged_until;
  row.charged_until = row.clock = clock;
  row.node = node;
  row.progress = *progress_ = next.first_progress;
  return true;
}

}  // namespace tally::guest
