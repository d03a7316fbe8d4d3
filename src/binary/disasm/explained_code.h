#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/support/integers.h"

namespace tally {

// Consecutive generated instructions with one purpose.
struct ExplainedCode {
  u64 address = 0;  // in the rewritten file
  std::vector<u8> bytes;
  std::optional<u64> original;  // the address of the instruction that this copies or stands for
  std::string reason;           // empty for a plain copy
};

}  // namespace tally
