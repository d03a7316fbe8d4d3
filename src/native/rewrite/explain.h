#pragma once

#include <vector>

#include "binary/disasm/explained_code.h"
#include "binary/elf/file.h"

namespace tally::rewrite {

// The code that `record` generates at first for each function that starts at one of `addresses`; none where no function
// does. Rewrites the whole file in memory, and fails as rewrite() does.
std::vector<std::vector<ExplainedCode>> explain(const elf::File& file, const std::vector<u64>& addresses,
                                                bool has_stacks);

}  // namespace tally::rewrite
