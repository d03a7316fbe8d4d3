// Where BOLT starts a basic block. A recorder cuts blocks in more places, such as after each call, and BOLT throws
// away the whole profile of a function in which one edge leads into the middle of a block.
#pragma once

#include <unordered_set>

#include "views/pgo/exported_modules.h"

namespace tally::pgo {

// Returns the targets of all jumps, taken or not, and the instructions that follow conditional jumps.
std::unordered_set<u64> bolt_block_starts(const ExportedModule& exported);

}  // namespace tally::pgo
