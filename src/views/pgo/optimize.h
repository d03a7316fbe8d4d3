// Turns a profile into a faster copy of its program, through llvm-bolt.
#pragma once

#include <string>
#include <vector>

#include "views/pgo/exports.h"

namespace tally::pgo {

struct BoltSettings {
  std::string program;               // llvm-bolt
  std::vector<std::string> options;  // each replaces tally's own option of that name
};

// The path of `wanted`, or with an empty name that of the newest llvm-bolt. Fails if there is none.
std::string find_bolt(const std::string& wanted);

// Fails if the file at `path` is one that BOLT refuses, so that no training run is wasted on it.
void check_program_for_bolt(const std::string& path);

// Writes the copy to `output` and commits it, and names the hot functions that BOLT left as they were.
void optimize(const Profile& profile, const ExportOptions& options, const BoltSettings& bolt, OutputFile& output);

}  // namespace tally::pgo
