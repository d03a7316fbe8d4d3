#pragma once

#include <vector>

#include "binary/symbols/firmware_image.h"

namespace tally::guest {

// An address that traps lead to.
struct Vector {
  u64 address = 0;
  u32 number = 0;
  bool only_if_jump = false;  // it may lie past the end of a table of jumps, where it is ordinary code
};

// The handlers that a Cortex-M image lists. A table is whatever is named like one, and the start of the image.
std::vector<Vector> cortex_m_vectors(const Image& image);

}  // namespace tally::guest
