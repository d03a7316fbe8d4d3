#pragma once

#include <string>
#include <vector>

#include "profile/model/profile.h"

namespace tally::report {

// The completeness record as sentences. Of gaps that differ only in their address, a few stand for the rest.
std::vector<std::string> gap_notes(const Profile& profile);

}  // namespace tally::report
