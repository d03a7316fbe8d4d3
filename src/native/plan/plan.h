// Where the counters go, and in what order the copy's blocks lie.
#pragma once

#include <span>
#include <vector>

#include "binary/cfg/program.h"
#include "native/abi/graph.h"

namespace tally::plan {

struct Options {
  bool has_stacks = false;
  bool counts_every_edge = false;        // the slow and simple plan, against which the other is checked
  std::span<const abi::BlockHeat> heat;  // by block
};

struct Weight {
  float runs = 0;
  float taken = 0;  // of a conditional branch

  float not_taken() const { return runs > taken ? runs - taken : 0; }
};

struct BlockPlan {
  Weight weight;
  u32 first_counter = 0;
  u8 pivot = 0;                // the instruction before which the body's counter and clock go
  x86::Flags pivot_flags = 0;  // those live there
  bool has_direct_callers : 1 = false;
  bool has_tail_calls : 1 = false;  // of a function's first block: other code may return in its place
  bool taken_follows : 1 = false;   // its branch is inverted in the copy
  bool is_pinned : 1 = false;       // the clock is exact at its start
  bool is_out_of_line : 1 = false;  // not expected to run
};

// What each edge adds to the instruction clock.
struct ClockSteps {
  i32 body = 0;
  i32 taken = 0;
  i32 next = 0;
};

struct Plan {
  std::vector<abi::Block> blocks;  // as cfg::Program::blocks; the rewriter adds where their copies are
  std::vector<BlockPlan> details;
  std::vector<u32> order;  // each function's blocks, in the order of their copies
  std::vector<abi::Function> functions;
  std::vector<abi::Unit> units;
  std::vector<u32> members;
  std::vector<abi::Potential> potentials;  // these two are empty without stacks
  std::vector<ClockSteps> clock_steps;
  u32 counters = 0;

  u32 counter_of(u32 block, abi::BlockFlag role) const {
    return details[block].first_counter + abi::counters_before(blocks[block], role);
  }
  // Whether earlier runs show the block to be worth longer code that is faster.
  bool runs_often(u32 block) const {
    constexpr float kOften = 20'000;
    return blocks[block].has(abi::kIsHot) && details[block].weight.runs >= kOften;
  }
  u32 first_table_counter(u32 block) const { return counter_of(block, abi::kHasEntryEdge); }
};

// `doors` are the blocks that code outside the copy can enter, sorted.
Plan make_plan(const cfg::Program& program, std::span<const u32> doors, const Options& options);

}  // namespace tally::plan
