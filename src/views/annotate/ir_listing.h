// Shows the modules that the compiler plugin counted (Architecture::llvm_ir), which have no machine code.
#pragma once

#include <string>

#include "binary/symbols/source_files.h"
#include "profile/model/profile.h"

namespace tally::annotate {

// One function as plain text: each block with its count, its successors and its source lines.
std::string list_ir_function(const Module& module, const Function& function, const symbols::DebugInfo& lines,
                             symbols::SourceFiles& sources);

}  // namespace tally::annotate
