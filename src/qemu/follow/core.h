// The state of one CPU, or of one thread in user mode: which activation it runs, and where its stack pointer is.
//
// Reading a register is slow, so the stack pointer is followed from the instructions that push, pop and add to it. It
// is read only after a trap, or after an instruction such as `mov sp, r0`.
#pragma once

#include <memory>
#include <utility>

#include "qemu/follow/guest.h"
#include "qemu/follow/trap_model.h"

namespace tally::guest {

class Core {
 public:
  Core(Guest& shared, u32 own_number, std::unique_ptr<TrapModel> own_model);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  ~Core();

  CallStack& frames() const { return running->frames; }
  ContextRow& context() const { return running->frames.context().row(); }

  // Gives the instructions that have run since the last time to the innermost frame.
  void attribute() { nodes[row.node].self += row.clock - std::exchange(row.attributed_until, row.clock); }
  // After the frames have changed, and before the next block is counted.
  void finish_update();

  void run(Activation& activation);
  void suspend();
  // Ends the running activation. Another must be run next.
  void close_running();
  // `edge` has led to `entry` and is counted already, unless it is kNone.
  void start(Activation& activation, Location& entry, u32 edge = kNone);
  void start_up(Location& entry);
  void start_task(Location& entry, u32 edge = kNone);
  void start_child(const Fork& fork, Location& return_point);
  // Leaves the running activation for a kernel's idle loop, which starts afresh each time.
  void enter_scheduler(const Function& function, bool is_call);
  // Goes on in an activation, which may be the running one. Returns the block whose transfer a trap has hidden, if any.
  Block* resume(const Resumption& resumption);
  // Looks for what is being resumed at `to`, also among the activations that other CPUs are just leaving.
  Resumption find_resumption(const Location& to, Activation* likely);

  // Applies the effect that a block has had on the stack pointer, up to a trap or up to `next`.
  void move_stack_pointer(const Block& block, u64 next, u64 new_sp);
  // The stack pointer was replaced for no switch: the running activation goes on where it now points.
  void accept_move();
  void note_stack_use(Activation& activation, u64 lowest);
  // The next task to run has been given the CPU, even if it is the one that had it last.
  void note_idle() { last_task_ = nullptr; }

  CpuRow& row;
  u64* counts;  // its bank of Counters::transfer_counts; null if it must not use the transfer caches
  NodeRow* const nodes;
  Activation* running = nullptr;
  u64 sp = 0;
  u64 stack_floor = 0;  // stack use has been noted down to here
  Guest& guest;
  const u32 number;
  const std::unique_ptr<TrapModel> model;

 private:
  bool is_on_stack_of(const Activation& interrupted) const;
  void measure_on_current_stack();
  bool free_from_other_core(const Location& to);

  Context* own_context_ = nullptr;
  Activation* scheduler_ = nullptr;
  const Context* last_task_ = nullptr;
};

}  // namespace tally::guest
