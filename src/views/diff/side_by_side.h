// What `annotate OLD NEW` prints: the source of each function, with its old counts beside its new ones.
#pragma once

#include <string>
#include <vector>

#include "base/support/file.h"
#include "views/diff/compare.h"

namespace tally::diff {

struct FunctionChoice {
  std::string module;                  // a glob, or empty for all
  std::vector<std::string> functions;  // globs, or none for those that changed
  u64 top = 0;                         // at most so many; 0 for no limit
};

// The comparison must have lines. The function whose lines changed most comes first. Returns how many `top` left out.
size_t write_side_by_side(const Comparison& comparison, const FunctionChoice& choice, OutputFile& out);

}  // namespace tally::diff
