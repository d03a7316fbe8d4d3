// Turns a profile into a faster copy of a program or library, through llvm-bolt.
#pragma once

#include <string>
#include <vector>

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
  u64 optimised_instructions = 0;  // of the training run, in functions that BOLT has laid out anew
};

// Warns of hot functions that BOLT left as they were, and of debug info that could not be kept.
BoltResult run_bolt(const pgo::ExportedModule& exported, const BoltSettings& bolt);

}  // namespace tally::optimize
