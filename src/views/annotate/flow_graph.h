#pragma once

#include "views/annotate/listing.h"

namespace tally::annotate {

// Cuts the rows into blocks, links and weighs them, and marks the loops. Indirect jumps go only where they were seen
// to.
void build_flow_graph(Listing& listing);

}  // namespace tally::annotate
