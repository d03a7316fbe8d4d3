// The description of a translation unit, which gives its counters their meaning.
//
// Each block has a counter for each incoming edge, and its count is their sum. A call may never return, or return
// twice, so calls cut a block into segments, and each later segment has a counter of its own:
//
//   block 3:  x = load p      counters 7 and 8, for the edges from blocks 1 and 2
//             call f(x)
//             br block 4      counter 9
//
// No count is inferred from others, so none is wrong when a callee throws, forks or exits.
#pragma once

#include <string>
#include <vector>

#include "base/support/bytes.h"

namespace tally::ir {

// The source of a block's instructions from `instruction` on.
struct LineChange {
  u32 instruction = 0;
  u32 file = 0;  // an index into Unit::files
  u32 line = 0;
};

// Its counters are one for each predecessor (or one for the calls of an entry block), then one for each later segment.
struct BlockShape {
  std::vector<u32> predecessors;
  std::vector<u32> segments;        // their numbers of instructions
  std::vector<u32> indirect_calls;  // their places among the block's instructions
  std::vector<LineChange> lines;
  bool always_branches = false;  // each run of its last segment goes on to exactly one successor
};

struct FunctionShape {
  std::string symbol;
  bool is_local = false;
  u64 graph_hash = 0;
  std::vector<BlockShape> blocks;  // the entry block first; a block's index is its id
};

// Its counters are those of its functions; then the run-time address of each function, which a possible target of an
// indirect call stores when it runs; then the number of indirect calls that found no slot; then the CallSlots;
// then the ending (see record.h).
struct Unit {
  std::string source;
  u32 call_slots = 0;
  std::vector<std::string> files;
  std::vector<FunctionShape> functions;  // in the order of their counters
  std::vector<std::string> left_out;     // the symbols of functions that must not be counted
  bool is_version1 = false;
};

u64 counters_of(const FunctionShape& function);

// Where the parts of a unit's counters start, in 64-bit words.
struct CounterLayout {
  u64 addresses = 0;
  u64 lost_calls = 0;
  u64 call_slots = 0;
  u64 end = 0;
};

CounterLayout counter_layout(const Unit& unit);

// Whether as much flow leaves each block as enters it. Increments that were lost in a race upset that.
bool counts_are_balanced(const Unit& unit, std::span<const u64> counters);

std::vector<u8> encode_unit(const Unit& unit);

// Fails on damaged bytes; `what` names them.
Unit decode_unit(Bytes bytes, bool is_version1, std::string_view what);

}  // namespace tally::ir
