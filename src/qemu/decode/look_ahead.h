// Reads code before it runs, to tell what a change of stack is for. After `mov sp, r0; blx r1`, for example, the
// callee is a new task if nothing follows, but only borrows a stack if the caller goes on to restore its own.
#pragma once

#include "binary/symbols/firmware_image.h"
#include "qemu/decode/decoder.h"

namespace tally::guest {

// What the rest of a function does.
struct CodeAhead {
  bool replaces_stack = false;
  bool loads_stack = false;     // by writing it, rather than by a change of mode
  bool restores_stack = false;  // from its frame pointer, as after alloca
  bool calls = false;
  bool leaves = false;  // by a return or a jump
  bool loops = false;
  bool handles_interrupts = false;  // it sleeps, or masks or unmasks them

  // A loop that waits until some task is ready, and then loads that task's stack.
  bool is_scheduler() const { return loads_stack && loops && handles_interrupts; }
};

// Reads on from `start`, which is one of the image's own addresses. `after_call` says that a call precedes it.
CodeAhead look_ahead(const Image& image, InstructionSet set, u64 start, bool after_call);

}  // namespace tally::guest
