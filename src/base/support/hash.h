// XXH3, whose values are fixed, so they can go into files.
#pragma once

#include <string>

#include "base/support/bytes.h"

namespace tally {

u64 hash64(Bytes bytes);

// The 128-bit hash as 32 hex digits.
std::string content_hash(Bytes bytes);

}  // namespace tally
