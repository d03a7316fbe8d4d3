#pragma once

#include <functional>
#include <string>
#include <vector>

#include "binary/symbols/binary.h"
#include "profile/model/profile.h"

namespace tally::symbols {

struct LineTotal {
  std::string file;  // empty for code with no debug info
  u32 line = 0;      // 0 for that, and for code that the compiler gave no line
  u64 instructions = 0;
};

// The instructions run on each line of the wanted modules, by file and line; they sum to those modules' total.
// Inlined code counts on its own line, not on that of the call. Print binaries.advice() afterwards.
std::vector<LineTotal> line_totals(const Profile& profile, Binaries& binaries,
                                   const std::function<bool(ModuleId)>& is_wanted);

}  // namespace tally::symbols
