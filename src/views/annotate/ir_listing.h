// Shows the modules that the compiler plugin counted (Architecture::llvm_ir), which have no machine code.
#pragma once

#include <functional>
#include <string>

#include "profile/model/profile.h"

namespace tally::annotate {

// The text of a source line, safe to show; empty if the file is missing.
using SourceTextOf = std::function<std::string(std::string_view file, u32 line)>;

// One function as plain text: each block with its count, its successors and its source lines.
std::string list_ir_function(const Module& module, const Function& function, const SourceTextOf& source_text);

}  // namespace tally::annotate
