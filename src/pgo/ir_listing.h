// Shows the modules that the compiler plugin counted (Architecture::llvm_ir), which have no machine code.
#pragma once

#include <string>

#include "profile/profile.h"

namespace tally::pgo {

// One function as plain text: each block with its count, its successors and its source lines.
std::string list_ir_function(const Module& module, const Function& function);

}  // namespace tally::pgo
