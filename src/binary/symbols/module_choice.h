#pragma once

#include <string>
#include <vector>

#include "profile/model/profile.h"

namespace tally::symbols {

// For each module, whether the glob of --module matches its path or file name; an empty one matches all.
// If none does, "./app" and "libc" are understood too. Fails if that finds none either.
std::vector<bool> choose_modules(const Profile& profile, const std::string& pattern);

}  // namespace tally::symbols
