#pragma once

#include "binary/symbols/binary.h"
#include "profile/model/profile.h"

namespace tally::annotate {

// Lets `binaries` find the code of firmware that was recorded from Intel HEX or from a raw image.
void adopt_images(const Profile& profile, symbols::Binaries& binaries);

}  // namespace tally::annotate
