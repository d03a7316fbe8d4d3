#pragma once

#include "support/integers.h"

namespace tally::plan {

// What an earlier run saw of a block. It guides the plan, and has no part in any count.
struct BlockHeat {
  u32 block = 0;
  float runs = 0;
  float taken = 0;
};

}  // namespace tally::plan
