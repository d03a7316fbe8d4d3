// The canonical form of a profile, which is also what makes sums commutative and associative: wherever two rows have
// the same key, counts add, and every other field is chosen by a rule that ignores their order.
#pragma once

#include "profile/model/profile.h"

namespace tally {

// Puts a profile into its one canonical form: sorts every table, sums rows with the same key (modules, threads and
// sibling stack nodes too), and drops blocks and edges that never ran. Tables that are already in order cost one pass.
// Module ids and node indices change. Afterwards each tree is in preorder, with siblings ordered by frame; every block
// has a function at or before it; and counts that saturated have a gap. Fails on a profile that is not valid.
void normalize(Profile& profile);

// Adds one normalized profile to another. Timelines cannot be summed, so the result has none.
void add_profile(Profile& sum, Profile other);

void drop_timeline(Profile& profile);

}  // namespace tally
