// Follows one CPU into and out of its trap handlers. Each run of a handler is an activation with a stack of its own.
//
// When a handler ends, the CPU goes on in one of five ways, which are tried in this order:
//
//   - It resumes an activation: the one that was interrupted, or after a task switch another.
//   - It starts another handler at once.
//   - It enters a kernel's idle loop.
//   - It runs new code in an activation that it has interrupted. The kernel has "diverted" that task, to deliver a
//     signal, to serve a system call in thread mode, or to switch tasks from there.
//   - It starts a task.
#pragma once

#include <map>
#include <tuple>

#include "qemu/follow/calls.h"

namespace tally::guest {

class TrapFollower {
 public:
  TrapFollower(Core& core, CallFollower& calls) : core_(core), calls_(calls), activations_(core.guest.activations) {}

  // The part of a block that completed before a trap. `progress` is what the block ended with.
  Block& completed_part(Block& whole, Block& reached, u64 progress, const Trap& trap);
  // `from` has been counted. `faulted` is the instruction that follows it, if that is what caused the trap.
  void enter(Block& from, const Instruction* faulted, Block& vector, const Trap& trap);
  // Returns the trap whose handler has begun at `next`, if any. `is_chained` says that QEMU has reported one.
  std::optional<Trap> leave(Block& from, Block& next, bool is_chained);

 private:
  void note_fault(const Block& from, const Instruction* faulted);
  void start_handler(Activation* interrupted, Block& vector, const Trap& trap);
  Context& context_for(Location& vector, const Trap& trap);
  void note_diversion(Activation& handler);
  Activation* find_diverted_task(const Block& from, const Location& to);
  bool divert(const Block& from, Block& next);
  void go_on_without_handler(Block& from, Block& next);

  Core& core_;
  CallFollower& calls_;
  Activations& activations_;
  std::map<std::tuple<const Location*, Trap::Kind, u64>, Context*> contexts_;
};

}  // namespace tally::guest
