// The ways in which one instruction touches memory, for the cache model.
#pragma once

#include <optional>
#include <vector>

#include "binary/x86/operands.h"

namespace tally::x86 {

struct MemoryAccess {
  enum Kind : u8 { read, write, modify };

  Kind kind = read;
  u16 size = 0;
  Memory address;  // in terms of the registers before the instruction
};

// A string instruction with a `rep` prefix.
struct RepeatedAccess {
  enum Kind : u8 { copy, fill, load, compare, scan };

  Kind kind = copy;
  u8 size = 0;
  bool runs_while_equal = false;
};

// A gather or a scatter.
struct VectorAccess {
  bool is_write = false;
  bool is_evex = false;  // so the mask is a `k` register
  bool has_wide_indexes = false;
  u8 size = 0;
  u8 elements = 0;
  u8 index_register = 0;
  u8 mask_register = 0;
  Memory address;  // with a scale, and no index
};

// An instruction has only one of the three kinds. Prefetches and the like count as none.
struct Accesses {
  std::vector<MemoryAccess> single;  // reads first
  std::optional<RepeatedAccess> repeated;
  std::optional<VectorAccess> vector;
};

// `bytes` start with an instruction.
Accesses accesses_of(Bytes bytes);

}  // namespace tally::x86
