#pragma once

#include "base/support/bytes.h"

namespace tally::solve {

// Whether the bytes are an abi::Graph in which every index is in range, so that the solver may trust it.
bool is_sound_graph(Bytes bytes);

}  // namespace tally::solve
