// Turns an x86-64 ELF file into one that counts. The original stays whole, and so do all pointers to code; a copy of
// the code with counters is added, and control is kept in the copy. docs/internals.md explains the method.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/support/error.h"
#include "base/support/file.h"
#include "binary/elf/file.h"
#include "native/abi/module.h"
#include "native/abi/style.h"

namespace tally::rewrite {

using abi::Returns;
using abi::Style;

struct Options {
  Style style;
  bool stands_alone = false;
  std::span<const abi::BlockFrequency> frequencies;
  // Where in a thread's window a library's area of this size should go.
  std::function<u32(u32 size)> place_area;
  std::vector<std::string> region_globs;  // for the functions whose calls are regions; they need stacks
  std::string path;                       // of the original, for the profiles of a stand-alone copy
};

struct Summary {
  u64 functions = 0;
  u64 blocks = 0;
  u64 instructions = 0;
  u64 block_counters = 0;
  u64 edge_counters = 0;
  u64 entry_counters = 0;
  u64 flag_saving_counters = 0;  // among the three kinds above
  u64 indirect_sites = 0;
  u64 jump_tables = 0;
  u64 trampolines = 0;
  u64 unpatched_functions = 0;  // other code can find them, but they have no room for a trampoline
  u64 undecoded_bytes = 0;
  u64 left_out_bytes = 0;
  u64 gs_instructions = 0;
  u64 code_size = 0;
  u64 copy_size = 0;
  bool swaps_returns = false;
};

// Why a file cannot be rewritten, as a clause that starts with "it" or "its".
class Refusal : public Error {
  using Error::Error;
};

// Throws a Refusal, or an Error if `out` cannot be written. Any other exception is a fault of tally's. The caller
// commits `out`.
Summary rewrite(Bytes file, const Options& options, OutputFile& out);

// For a program that is not to be counted: adds only the runtime, so that its libraries and children can be.
void add_runtime(Bytes file, const Style& style, OutputFile& out);

}  // namespace tally::rewrite
