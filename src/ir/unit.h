// The description of a translation unit, which gives its counters their meaning.
//
// Each block has a counter for each way in, and a block's count is their sum. A call may never return, or return twice,
// so the instructions after it are a new stretch with a counter of its own. No count is inferred from a difference.
#pragma once

#include <string>
#include <vector>

#include "support/bytes.h"

namespace tally::ir {

// The source of a block's instructions from `instruction` on.
struct LineChange {
  u32 instruction = 0;
  u32 file = 0;  // an index into Unit::files
  u32 line = 0;
};

// Its counters are one for each predecessor (or one for the calls of an entry block), then one for each later stretch.
struct BlockShape {
  std::vector<u32> predecessors;
  std::vector<u32> stretches;  // their numbers of instructions
  std::vector<LineChange> lines;
};

struct FunctionShape {
  std::string symbol;
  bool is_local = false;
  u64 graph_hash = 0;
  std::vector<BlockShape> blocks;  // the entry block first; a block's index is its id
};

struct Unit {
  std::string source;
  std::vector<std::string> files;
  std::vector<FunctionShape> functions;  // in the order of their counters
};

u64 counters_of(const FunctionShape& function);

std::vector<u8> encode_unit(const Unit& unit);

// Fails on damaged bytes; `what` names them.
Unit decode_unit(Bytes bytes, std::string_view what);

}  // namespace tally::ir
