// The code that opens a frame before a call or a tail call, and closes it before a `ret`. abi/call_tree.h explains the
// tree that it walks. The usual case is in line, and a routine of the runtime does the others.
#pragma once

#include "native/rewrite/sequences.h"

namespace tally::rewrite {

struct Opening {
  u32 block = 0;  // whose exit opens the frame
  x86::Reference key;
  i32 step = 0;  // the instructions to charge to the caller first
  x86::Flags live = 0;
  bool is_tail_call = false;
  bool may_be_in_line = false;
};

class Frames {
 public:
  Frames(const Job& job, CodeWriter& writer, Sequences& sequences)
      : job_(job), writer_(writer), sequences_(sequences) {}

  void open(const Opening& opening);
  // Stands for a plain `ret`, and charges the block.
  void close_and_return(u32 block);
  // For any other `ret`, which must follow.
  void close(u32 block);

 private:
  x86::Assembler& out() { return writer_.assembler(); }
  bool can_be_in_line(x86::Flags live) const;
  void open_by_routine(const Opening& opening);
  void open_in_line(const Opening& opening);
  void close_by_routine(i32 step, x86::Flags live);
  void close_in_line(u32 block, i32 step);
  void charge_current_node(i32 step);
  x86::Memory guess_of_parent(x86::Register reg);
  void jump_unless_at_frame(Label label);
  // Writes a stub in the side fragment, for the middle of the code that leaves `block`.
  Label defer(u32 block, const char* reason, std::function<void()> write);

  const Job& job_;
  CodeWriter& writer_;
  Sequences& sequences_;
};

}  // namespace tally::rewrite
