// Finds out which function that ran only before is which function that ran only after.
#pragma once

#include <string>
#include <vector>

#include "views/diff/side_source.h"
#include "views/source/inline_paths.h"

namespace tally::diff {

// The functions of one name, such as `f` and `f.cold`, when only one side has that name.
struct LoneFunction {
  std::string name;
  std::vector<Frame> frames;
};

struct Rename {
  BothSides<size_t> index;    // among each side's lone functions
  bool has_one_name = false;  // in the source: the names differ only as a symbol and the debug info spell it
};

// `paths` are the inlined functions that have rows of their own; either may be null.
std::vector<Rename> find_renames(BothSides<SideSource>& sides, BothSides<source::InlinePaths*> paths,
                                 const BothSides<std::vector<LoneFunction>>& lone);

}  // namespace tally::diff
