#pragma once

#include <string_view>
#include <vector>

#include "base/support/bytes.h"

namespace tally {

// One zstd frame that states its size.
std::vector<u8> compress(Bytes bytes, int level = 1);

// Fails if the frame is damaged, or would unpack to more than `max_size`. `what` names the data in the error.
std::vector<u8> decompress(Bytes frame, u64 max_size, std::string_view what);

}  // namespace tally
