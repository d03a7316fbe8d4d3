#pragma once

#include "native/solve/counter_source.h"
#include "profile/model/fold.h"

namespace tally::solve {

// The counter file of a stand-alone copy that release 1.0 made. The result is not yet normalized.
Profile read_version1(const CounterSource& source, StackLimits limits);

}  // namespace tally::solve
