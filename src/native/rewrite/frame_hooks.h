// The code with which a function opens and closes its frame. runtime/stacks.cc explains the shadow stack that it works
// on.
#pragma once

#include "native/rewrite/sequences.h"

namespace tally::rewrite {

class FrameHooks {
 public:
  FrameHooks(const Job& job, u32 function, CodeWriter& writer, Sequences& sequences);

  // Whether the `ret` that ends the block needs no more than close_and_return().
  bool has_plain_return(u32 block) const;
  // Whether open() or close_and_return() advances the clock for the block's body.
  bool keeps_clock_of(u32 block) const;

  void open();
  void close_and_return(u32 block);

 private:
  enum class Shortcut : u8 { none, stub, leaf, whole };

  Shortcut choose_shortcut() const;
  bool closes_in_line(u32 block) const;
  void call_enter();
  void call_leave();
  void open_in_line();
  void close_in_line(u32 block);

  const Job& job_;
  u32 index_;
  const cfg::Function& function_;
  CodeWriter& writer_;
  Sequences& sequences_;
  Shortcut shortcut_;
};

}  // namespace tally::rewrite
