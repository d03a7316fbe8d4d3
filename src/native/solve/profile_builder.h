// Turns readings into a profile: solves each module, and says what falls short.
#pragma once

#include <map>

#include "native/solve/catalog.h"
#include "native/solve/readings.h"

namespace tally::solve {

// A file that was loaded as it is.
struct LeftOutFile {
  std::string reason;
  bool is_own_fault = false;
};
using LeftOutFiles = std::map<std::string, LeftOutFile>;  // by path

struct ModuleFrequencies {
  abi::ModuleKey key{};
  std::vector<abi::BlockFrequency> blocks;
};

struct BuiltProfile {
  Profile profile;  // not yet normalized; its module ids are the catalog's
  std::vector<ModuleFrequencies> frequencies;
};

BuiltProfile build_profile(const Catalog& catalog, Readings readings, std::vector<Thread> threads,
                           const LeftOutFiles& left_out);

// Adds the functions of these frames. One can be on a stack before any of its instructions has run.
void list_functions_of(std::vector<Frame> frames, const Catalog& catalog, Profile& profile);

}  // namespace tally::solve
