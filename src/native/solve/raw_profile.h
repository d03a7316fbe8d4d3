// The file that a stand-alone copy leaves: its counters as they were, and the graphs that explain them.
#pragma once

#include <string>

#include "base/support/bytes.h"
#include "profile/model/profile.h"

namespace tally::solve {

bool is_raw_profile(Bytes bytes);

// Of any released version. The result is normalized. `is_being_written` if its process may still be running.
Profile read_raw_profile(Bytes bytes, const std::string& name, bool is_being_written = false);

}  // namespace tally::solve
