// The steps that frame_hooks.cc puts together. They work with rax, which points at an entry of the shadow stack, and
// ecx, which holds a node. They change the flags and the red zone, and every jump has its long form.
#pragma once

#include "native/rewrite/code_writer.h"

namespace tally::rewrite {

// A function's pairs of a caller's node and its own under that. A busy caller has more children than buckets.
struct NodeCache {
  u32 function = 0;
  u32 site = 0;
  u32 size = 0;  // in bytes; a power of two
};

class FrameSteps {
 public:
  explicit FrameSteps(CodeWriter& writer) : writer_(writer) {}

  void save_registers();
  void restore_registers();

  // Calm: the thread has not just switched stacks, and keeps no trace.
  void require_calm(Label otherwise);
  // Compares rsp with the place of the innermost frame.
  void load_top_and_branch(x86::Condition condition, Label label);
  void require_room(Label otherwise);
  void step_to_caller();
  void store_top();
  void push_frame(u32 function);

  void load_node_of_frame();
  // These two find the function's node under the frame's.
  void find_in_cache(const NodeCache& cache, Label otherwise);
  void find_in_bucket(const NodeCache& cache, Label otherwise);
  void remember(const NodeCache& cache);

  void count_call();
  void charge_fixed_cost(i32 instructions);
  // Charges the clock and `unclocked` to the current node, and makes this one current. Both registers are lost.
  void change_node(i32 unclocked);

 private:
  x86::Assembler& out() { return writer_.assembler(); }
  void jump(x86::Condition condition, Label label) { out().jump(condition, writer_.reference(label)); }
  void with_cache_entry(x86::Opcode opcode, const NodeCache& cache, x86::Register parent);

  CodeWriter& writer_;
};

}  // namespace tally::rewrite
