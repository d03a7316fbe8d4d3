// `optimize --build`: builds a project, trains it, builds it again with the profile, runs BOLT, and keeps the best.
#pragma once

#include "tool/optimize/options.h"

namespace tally::optimize {

// Leaves the fastest form of every program and library that ran where the build put it, and writes one to the output.
// After a failure, the originals are in their places.
void build_and_optimize(const Options& options);

}  // namespace tally::optimize
