// Gives instructions to other functions than those that hold them: inlined code to the inlined function, or a PLT stub
// to its target. A function is then no longer one range of addresses, so each becomes a single block at its address,
// as after --thread.
#pragma once

#include <functional>

#include "profile/model/profile.h"

namespace tally {

// Replaces the blocks, series and edges of `result`, a copy of `profile`, with those that `owner_of(instruction)`
// implies. Edges then run from one function's address to another's, and a jump within a function is an edge to itself.
// Calls, and the metrics that are known for whole functions only, stay with their functions. The caller lists any new
// function, changes the stacks, and calls normalize().
void regroup_counts(const Profile& profile, const std::function<Frame(Frame)>& owner_of, Profile& result);

}  // namespace tally
