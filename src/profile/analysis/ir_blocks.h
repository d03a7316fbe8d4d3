// How a profile stores counts of LLVM IR (Architecture::llvm_ir), and how to read them back as blocks.
//
// IR has no addresses, so functions are laid out in the order of their names, and each instruction takes one byte.
// Functions that never ran are listed too, since a compiler must tell them from functions that it has no counts for.
// The module's attributes hold the rest:
//
//   graph   at a function: the hash of its control-flow graph, in hex
//   unit    at a local function: the source file of its translation unit
//   block   at each basic block: its id
//   call    at each indirect call: nothing; its targets are the only call edges
//   file    the source file of the instructions from here to the function's end, or to the next `file`
//   line    likewise their line
#pragma once

#include <map>
#include <string>
#include <vector>

#include "profile/model/profile.h"

namespace tally::ir {

struct SourceLine {
  std::string_view file;
  u32 line = 0;

  bool operator==(const SourceLine&) const = default;
};

struct IndirectCall {
  u64 address = 0;
  u64 count = 0;
  std::map<Frame, u64> targets;  // those built without the plugin are one entry, in the module "[no plugin]"
};

struct CountedBlock {
  u64 address = 0;
  u64 count = 0;
  std::map<u32, u64> successors;  // how often control went to each block, by id
  std::vector<IndirectCall> indirect_calls;
  std::vector<SourceLine> lines;  // each once, in order of appearance
};

// The views point into the module.
struct FunctionIdentity {
  std::string_view graph;
  std::string_view unit;  // empty unless the function is local
};

std::string graph_text(u64 graph_hash);
FunctionIdentity identity_of(const Module& module, const Function& function);

// By id.
std::vector<CountedBlock> blocks_of(const Module& module, const Function& function);

}  // namespace tally::ir
