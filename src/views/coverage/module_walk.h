#pragma once

#include "binary/symbols/binary.h"
#include "views/coverage/source_sums.h"

namespace tally::coverage {

// Adds every copy of a source line in one module to `sums`. `binary` is null for LLVM IR.
void add_module(const Module& module, const symbols::DebugInfo& debug_info, const symbols::Binary* binary,
                SourceSums& sums);

}  // namespace tally::coverage
