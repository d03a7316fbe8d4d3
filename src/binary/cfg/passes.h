// The analyses, in the order in which they run. Each needs the results of those before it.
#pragma once

#include "binary/cfg/program.h"

namespace tally::cfg {

// Fills `instructions`, and marks what they refer to.
void discover_instructions(Program& program);
void find_jump_tables(Program& program);
void find_functions(Program& program);
void build_blocks(Program& program);
// Finds uses of the red zone and of return addresses, and switches of stack.
void trace_stack_use(Program& program);
// Finds the loads of other functions' return addresses, by code that follows the chain of frame pointers.
void find_frame_walks(Program& program);
// Also drops the jump tables that cannot be counted without changing flags that are live.
void find_live_flags(Program& program);
void drop_tables_with_kept_targets(Program& program);

// The flags that are live before `instruction`, given those that are live after it.
inline x86::Flags live_before(const x86::Instruction& instruction, x86::Flags live_after) {
  return (live_after & ~instruction.flags_killed) | instruction.flags_read;
}

}  // namespace tally::cfg
