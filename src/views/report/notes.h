#pragma once

#include <string>
#include <vector>

#include "profile/model/profile.h"

namespace tally::report {

// Every way in which the profile falls short, as sentences. Of gaps that differ only in their address or in the input
// that they name, a few stand for the rest.
std::vector<std::string> gap_notes(const Profile& profile);

// The part of those that is about metrics which only some runs of a sum recorded.
std::vector<std::string> missing_metric_notes(const Profile& profile);

// "sampled, 1,234 samples" or "modelled"; empty for an exact metric.
std::string describe_kind(const Metric& metric);

}  // namespace tally::report
