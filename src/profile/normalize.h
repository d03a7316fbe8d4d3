#pragma once

#include "profile/profile.h"

namespace tally {

// Puts a profile into its one canonical form: sorts every table, sums rows with the same key (modules, threads and
// sibling stack nodes too), and drops blocks and edges that never ran. Tables that are already in order cost one pass.
void normalize(Profile& profile);

}  // namespace tally
