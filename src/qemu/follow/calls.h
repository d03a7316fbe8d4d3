// Follows the calls, returns and jumps of one CPU, and the task switches that are made of them.
//
// A kernel or a fiber library can switch tasks with no trap:
//
//   switch_to:  push {r4-r11, lr}
//               str sp, [r0]
//               ldr sp, [r1]        the activation "has moved"
//               pop {r4-r11, pc}    a return whose address and stack pointer belong to another activation
//
// The new stack pointer alone does not say what it is for. It may also be longjmp, the start of a task, or a call on a
// borrowed stack. So that is decided at the next transfer that leaves the function.
#pragma once

#include "qemu/follow/core.h"

namespace tally::guest {

class CallFollower {
 public:
  explicit CallFollower(Core& core) : core_(core), code_(core.guest.code) {}

  // `progress` is what `from` ended with, or kNoBlock if a trap came between the two blocks.
  void follow(Block& from, Block& next, u64 progress);
  // Control has reached `location` by the given edge, and with no call.
  void reach(Location& location, u32 edge, bool by_pointer = false);
  // Goes on at `next` in an activation that has been found for it.
  void resume(const Resumption& resumption, Block& next);
  // Control has reached `next` by no rule, and goes on in the running activation.
  void lose_track(Block& next);

  // Whether a transfer on a new stack, which resumes nothing, is the start of a task.
  bool starts_task(Block& from, Block& next);
  // Enters the kernel's idle loop, if `next` is the start of one.
  bool enter_scheduler(Block& next);
  // The stack pointer has moved, and the switch routine is interrupted or calls a function before it returns.
  // Gives the rest of that routine to the task whose stack this is, if there is one.
  bool finish_switch_early(bool must_share_routine);

 private:
  void jump(Block& from, Block& next, EdgeKind kind, u64 progress);
  void call(Block& from, Block& next, u64 progress);
  bool has_allocated_on_stack(Block& calling);
  void jump_indirectly(Block& from, Block& next, u64 progress);
  void return_to(Block& from, Block& next, u64 progress);
  void return_from_run(Location& to);
  void leave_for_unknown_place(Block& from, Block& next);
  bool is_scheduler(const Block& block);
  bool unwind_by_address(Location& to);
  FrameEntry entry_for(Location& location, u32 site, bool by_pointer);

  Core& core_;
  Code& code_;
};

}  // namespace tally::guest
