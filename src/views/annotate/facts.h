// The header and the statistics of a listing, as names and values.
#pragma once

#include <vector>

#include "views/annotate/frame.h"
#include "views/annotate/listing.h"

namespace tally::annotate {

// With a `total` of 0 there is no profile, and counts are left out.
std::vector<Fact> header_facts(const Listing& listing, const Profile& profile, u64 total);
std::vector<Fact> statistics(const Listing& listing);

}  // namespace tally::annotate
