// Which lines, functions and branches of the source ran. `export --format lcov` and `report --by coverage` show it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "binary/symbols/binary.h"
#include "binary/symbols/source_files.h"
#include "profile/model/profile.h"

namespace tally::coverage {

// How often a condition went each way.
struct Branch {
  u64 taken = 0;
  u64 not_taken = 0;
};

struct Line {
  u64 count = 0;
  std::vector<Branch> branches;
};

struct Function {
  std::string name;  // unique in its file; mangled, if the function has a mangled name
  u32 line = 0;
  u64 calls = 0;
};

struct File {
  std::string path;
  std::map<u32, Line> lines;
  std::set<u32> optimised_away;     // statements with no code of their own; none of them is in `lines`
  std::vector<Function> functions;  // by line
};

struct Coverage {
  std::vector<File> files;          // by path
  std::vector<std::string> advice;  // for the user: what was left out, and why
};

// Sums the modules that `is_chosen` marks. Sources that `sources` does not find are left out.
Coverage measure(const Profile& profile, symbols::Binaries& binaries, const std::vector<bool>& is_chosen,
                 symbols::SourceFiles& sources);

// The same, but fails with the cause if there is nothing to cover.
Coverage measure_or_fail(const Profile& profile, symbols::Binaries& binaries, const std::vector<bool>& is_chosen);

}  // namespace tally::coverage
