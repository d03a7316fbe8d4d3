// A function's exception table (LSDA), in the form that GCC, LLVM and Rust share.
#pragma once

#include <vector>

#include "binary/unwind/frame_table.h"

namespace tally::unwind {

struct CallSite {
  u64 start = 0;
  u64 size = 0;
  u64 landing_pad = 0;  // 0 lets an exception pass
  u64 action = 0;       // 0 for a clean-up only; else 1 more than an offset into ExceptionTable::actions
};

struct ExceptionTable {
  std::vector<CallSite> call_sites;  // in the table's order, which is by start
  Bytes actions;                     // linked pairs of signed LEB128 numbers: a filter, and the distance to the next
  std::vector<u64> types;            // filter N catches types[N - 1]; 0 catches all
  u8 type_encoding = encoding::kOmitted;
  Bytes specifications;  // the lists of types that negative filters point into

  const CallSite* find(u64 address) const;
};

// `fde` has an LSDA. Fails if the table is damaged.
ExceptionTable read_exception_table(const elf::File& file, const Fde& fde);

// Appends `table` with other call sites, for code at `code_start`. `out` will be loaded at `address`, and every
// landing pad lies after `pad_base`.
void write_exception_table(const ExceptionTable& table, std::span<const CallSite> call_sites, u64 code_start,
                           u64 pad_base, u64 address, ByteWriter& out);

}  // namespace tally::unwind
