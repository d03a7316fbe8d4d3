#pragma once

#include <string>

#include "base/support/bytes.h"
#include "profile/model/profile.h"

namespace tally {

// Reads a profile in any of its forms, which its first bytes tell apart. The result is normalized.
Profile read_profile(Bytes bytes, const std::string& name);

// Whether `path` is a file that starts as a profile does.
bool holds_profile(const std::string& path);

}  // namespace tally
