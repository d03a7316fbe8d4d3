// Writes a rewritten file: the original, three more segments, and new program headers.
#pragma once

#include <vector>

#include "base/support/file.h"
#include "binary/cfg/image.h"
#include "native/abi/module.h"

namespace tally::rewrite {

// The addresses of the added segments.
struct Placement {
  cfg::Range state;  // writable: the words, then abi::ModuleState
  u32 runtime = 0;   // executable, up to the end of the copy
  cfg::Range copy;
  u32 data = 0;  // read-only, to the end
  u32 end = 0;
};

// Places the state and the runtime. `flags` are abi::ModuleFlag.
Placement place_runtime(const elf::File& file, const cfg::Bounds& bounds, u32 flags, u64 words);
// Fails for an address that 32-bit displacements cannot reach.
u32 checked_address(u64 address);

struct DataSegment {
  std::vector<u8> bytes;  // a descriptor, and room for program headers, come first
  u32 return_table = 0;   // these two are addresses
  cfg::Range swapped_code;
  cfg::Range unwind_header;
};
// The size of what comes first.
u64 data_prefix_size(const elf::File& file);

struct PlacedCode {
  u32 address;
  Bytes bytes;
};

// Fills in what the descriptor says of the file and its layout. `copy` is by address.
void write_file(const elf::File& file, const cfg::Bounds& bounds, const Placement& placement,
                std::span<const PlacedCode> copy, DataSegment data, OutputFile& out);

}  // namespace tally::rewrite
