#pragma once

#include <optional>
#include <string>
#include <vector>

#include "binary/elf/file.h"

namespace tally::rewrite {

// Consecutive generated instructions with one purpose.
struct ExplainedCode {
  u64 address = 0;  // in the rewritten file
  std::vector<u8> bytes;
  std::optional<u64> original;  // the address of the instruction that this copies or stands for
  std::string reason;           // empty for a plain copy
};

// The code that `record` generates at first for each function that starts at one of `addresses`; none where no function
// does. Rewrites the whole file in memory, and fails as rewrite() does.
std::vector<std::vector<ExplainedCode>> explain(const elf::File& file, const std::vector<u64>& addresses,
                                                bool has_stacks);

}  // namespace tally::rewrite
