// Turns a profile into a faster copy of a program or library, through llvm-bolt.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tool/optimize/bolt_log.h"
#include "views/pgo/exported_modules.h"

namespace tally::optimize {

struct BoltSettings {
  std::string program;               // llvm-bolt
  std::vector<std::string> options;  // each replaces tally's own option of that name
};

// Fails if BOLT refuses the file at `path`, or would make a broken copy of it. No training run need be wasted on it.
void check_program_for_bolt(const std::string& path);

struct BoltResult {
  std::vector<u8> copy;
  std::map<u64, BoltFunction> functions;  // those that BOLT has read, by address
};

// Warns if the debug info could not be kept.
BoltResult run_bolt(const pgo::ExportedModule& exported, const BoltSettings& bolt);

// Names the hot functions that BOLT left as they were. Returns the instructions that ran in the optimised ones.
u64 warn_of_skipped_functions(const pgo::ExportedModule& exported, const std::map<u64, BoltFunction>& seen);

}  // namespace tally::optimize
