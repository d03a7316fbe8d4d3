#pragma once

#include <string>
#include <vector>

#include "views/diff/side_source.h"

namespace tally::diff {

// Sentences that name a change of compiler, of flags or of a system library.
std::vector<std::string> build_notes(BothSides<SideSource>& sides);

}  // namespace tally::diff
