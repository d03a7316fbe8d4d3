// Pseudo probes, which clang -fpseudo-probe-for-profiling writes.
//
// Before it optimises a function, the compiler numbers its blocks and calls. Each number then travels with its code
// through inlining and copying, and costs no instruction. The section .pseudo_probe tells at which addresses the
// numbers ended up, as a tree of inlined calls:
//
//   steps     probe 1 at 0x1140, probe 2 at 0x1151 and at 0x1190 (the block was copied)
//     inner   inlined at probe 7: probe 1 at 0x1160
//
// So the count of a block of the source is the sum of the counts at its addresses.
#pragma once

#include <string_view>
#include <vector>

#include "binary/elf/file.h"

namespace tally::pgo {

struct Probe {
  u64 address = 0;
  u32 number = 0;
  bool is_call = false;
};

// A function, or one inlined copy of it.
struct ProbedFunction {
  std::string_view name;
  u64 checksum = 0;    // of its control-flow graph
  u32 call_probe = 0;  // of the call that was inlined
  std::vector<Probe> probes;
  std::vector<ProbedFunction> inlined;
};

bool has_pseudo_probes(const elf::File& file);

// The names point into `file`. Fails if the sections are damaged.
std::vector<ProbedFunction> read_pseudo_probes(const elf::File& file);

}  // namespace tally::pgo
