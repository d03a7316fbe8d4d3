#pragma once

#include <vector>

#include "views/annotate/listing.h"

namespace tally::annotate {

// Sets each block's loop_depth and is_loop_header. Block 0 is the entry.
void mark_loops(std::vector<BasicBlock>& blocks);

}  // namespace tally::annotate
