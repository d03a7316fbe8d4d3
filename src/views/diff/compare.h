// Two runs or two builds, function by function. Addresses differ between builds, so functions are paired by name.
#pragma once

#include <string>
#include <vector>

#include "profile/model/profile.h"

namespace tally::diff {

struct Costs {
  u64 instructions = 0;
  u64 calls = 0;
  u64 taken_branches = 0;

  bool operator==(const Costs&) const = default;
};

struct FunctionChange {
  std::string name;
  std::string module;  // where most of its instructions ran, in the new profile if it ran there
  Costs before;
  Costs after;
};

struct Side {
  std::string file;
  Costs total;
  bool exact = true;
};

struct Comparison {
  Side before;
  Side after;
  std::vector<std::string> focus;         // with any, taken branches are not known
  std::vector<FunctionChange> functions;  // those that changed, the biggest change first
  std::vector<std::string> notes;
};

struct NamedProfile {
  std::string file;
  Profile profile;
};

Comparison compare(NamedProfile before, NamedProfile after, const std::vector<std::string>& focus);

}  // namespace tally::diff
