#pragma once

#include "profile/model/profile.h"

namespace tally {

// Shortens each stack deeper than `max_depth` (at least 3) to its outer half, one folded frame, and its innermost
// frames, of which it keeps a quarter to a half of `max_depth`. Every function keeps its calls and self weight.
// Takes linear time, and at most doubles the nodes. Returns the number of stacks that were shortened.
u64 fold_to_depth(Thread& thread, u64 max_depth);

// Folds every thread, and says so in a gap.
void fold_to_depth(Profile& profile, u64 max_depth);

}  // namespace tally
