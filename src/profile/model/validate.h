#pragma once

#include "profile/model/profile.h"

namespace tally {

// Fails unless every index in the profile points at a row, and every block is a real range of addresses.
// The order of rows does not matter. normalize() starts with this.
void validate(const Profile& profile);

}  // namespace tally
