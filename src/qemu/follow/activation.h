// Something that a CPU can run and suspend: a task, the start-up code, or one run of an interrupt handler.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "qemu/follow/call_stack.h"

namespace tally::guest {

class Core;

// Where a trap cut into an activation. The trap hides where the last block went, so that is followed on resuming.
struct Interruption {
  Block* from;
  size_t depth;
  u64 sp;            // after `from`, if its last instruction was not a taken transfer
  bool is_sp_known;  // otherwise `sp` is a guess: `from` computed the stack pointer, and the trap switched stacks
  bool had_moved;
  u64 registers;  // a hash of the callee-saved ones
  // The handler has sent the activation to this stack pointer, and has left it its own registers.
  std::optional<u64> diverted_to;
};

struct Activation {
  enum class Kind : u8 {
    startup,  // what a CPU or a thread runs first
    task,
    handler,
    scheduler,  // a kernel's idle loop, which runs between tasks and belongs to none
  };

  Activation(CounterFile& file, Context& context, Kind own_kind, u64 first_sp)
      : frames(file, context), kind(own_kind), stack_top(first_sp), sp(first_sp), measured_from(first_sp) {}

  bool is_handler() const { return kind == Kind::handler; }

  CallStack frames;
  Kind kind;
  Core* core = nullptr;  // null while it is suspended

  // There are several if a handler has diverted it, as to a signal handler, and it has been interrupted there too.
  std::vector<Interruption> interruptions;
  Activation* handler = nullptr;      // the one that is open on top of it
  Activation* interrupted = nullptr;  // the other way round

  u64 stack_top;
  u64 sp;                        // where it left its stack, when it was suspended or when it `has_moved`
  bool has_moved = false;        // the stack pointer has been replaced, and it is not yet known what for
  bool has_other_stack = false;  // some of its frames may lie on another stack

  bool has_lost_stack = false;  // a new task has begun on its stack, so it should never be resumed
  bool began_midway = false;    // in a function whose callers are unknown

  u64 measured_from;          // stack use is measured down from here,
  bool is_measured = true;    // except on a borrowed stack
  bool shares_stack = false;  // with the activation that it interrupted
  u64 first_registers = 0;    // as Interruption::registers, when it began

  // What a Cortex-M handler has done so far.
  std::optional<u64> process_stack;
  bool has_restored_task = false;

  std::list<Activation>::iterator in_list;
  std::optional<std::multimap<u64, Activation*>::iterator> in_index;
};

}  // namespace tally::guest
