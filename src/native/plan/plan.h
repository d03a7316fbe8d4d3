// Where the counters go, and in what order the copy's blocks lie.
#pragma once

#include <span>
#include <vector>

#include "binary/cfg/program.h"
#include "native/abi/graph.h"

namespace tally::plan {

struct Options {
  bool has_stacks = false;
  bool has_steps = false;          // the code adds up the instructions that run: for stacks, or for a clock
  bool counts_every_edge = false;  // the slow and simple plan, against which the other is checked
  std::span<const abi::BlockFrequency> frequencies;  // of earlier runs, by block
};

struct Weight {
  float runs = 0;
  float taken = 0;  // of a conditional branch

  float not_taken() const { return runs > taken ? runs - taken : 0; }
};

struct BlockPlan {
  Weight weight;
  u32 first_counter = 0;
  u32 key_block = 0;           // with stacks: itself, or the earlier call whose node it shares
  u8 pivot = 0;                // the instruction before which the body's counter and step go
  x86::Flags pivot_flags = 0;  // those live there
  bool has_direct_callers : 1 = false;
  bool calls_other_unit : 1 = false;  // directly, be it at a function's start or in its middle
  bool has_tail_calls : 1 = false;    // of a function's first block: other code may return in its place
  bool taken_follows : 1 = false;     // its branch is inverted in the copy
  bool is_pinned : 1 = false;         // all is charged at its start
  bool is_out_of_line : 1 = false;    // not expected to run
};

// The instructions that each edge charges.
struct Steps {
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
  std::vector<abi::Potential> potentials;  // these two are empty without steps
  std::vector<Steps> steps;
  u32 counters = 0;

  u32 counter_of(u32 block, abi::BlockFlag role) const {
    return details[block].first_counter + abi::counters_before(blocks[block], role);
  }
  // Whether earlier runs show the block to be worth longer code that is faster.
  bool runs_often(u32 block) const {
    constexpr float kOften = 20'000;
    return blocks[block].has(abi::kIsHot) && details[block].weight.runs >= kOften;
  }
  // Whether the block gets the long and fast code for frames and the cache model. Another input runs other code, so
  // all of it does, unless the module is so large that rewriting it would take too long.
  bool gets_long_code(u32 block) const {
    constexpr size_t kManyBlocks = 500'000;
    return blocks.size() < kManyBlocks || blocks[block].has(abi::kIsHot);
  }
  // With stacks: whether the block's last instruction, or its taken branch, always or sometimes opens a frame.
  bool may_open_frame(u32 index) const {
    const abi::Block& block = blocks[index];
    return block.exit == abi::Exit::indirect_call || block.exit == abi::Exit::indirect_jump ||
           block.taken_link == abi::Link::far || details[index].calls_other_unit ||
           (block.taken_link == abi::Link::entry && blocks[block.taken].has(abi::kIsEntry));
  }
  // With stacks: whether the code for the block's last instruction charges the block, which costs almost nothing more.
  bool exit_charges_body(u32 index) const {
    return blocks[index].exit == abi::Exit::ret || (blocks[index].exit != abi::Exit::branch && may_open_frame(index));
  }
  u32 first_table_counter(u32 block) const { return counter_of(block, abi::kHasEntryEdge); }
};

// `doors` are the blocks that code outside the copy can enter, sorted.
Plan make_plan(const cfg::Program& program, std::span<const u32> doors, const Options& options);

}  // namespace tally::plan
