// The canonical form of a profile. It is also what makes sums commutative and associative: wherever two rows have the
// same key, their counts add, and every other field is chosen by a rule that ignores their order.
#pragma once

#include "profile/model/profile.h"

namespace tally {

// Sorts every table, sums rows with the same key (modules, threads and sibling stack nodes too), and drops blocks,
// edges and values that are zero. Module ids and node indices change. A table that is already in order costs one pass.
//
// Afterwards each tree is in preorder, with siblings ordered by frame and call site. Every block and value has a
// function at or before it, every region of a part is listed, and counts that saturated have a gap.
// Fails on a profile that is not valid.
void normalize(Profile& profile);

// Adds one normalized profile to another. Timelines cannot be summed, so the result has none.
void add_profile(Profile& sum, Profile other);

// The module's identity and paths, and none of its rows.
Module without_counts(const Module& module);

// Gives two normalized profiles the same list of modules, so that an id means the same in both. Each keeps its counts.
void align_modules(Profile& a, Profile& b);

void drop_timeline(Profile& profile);

}  // namespace tally
