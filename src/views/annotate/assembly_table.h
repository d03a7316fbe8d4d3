#pragma once

#include <string>

#include "binary/symbols/source_files.h"
#include "views/annotate/listing.h"

namespace tally::annotate {

struct AssemblyOptions {
  bool has_counts = false;
  bool unwind = false;  // adds the unwind rule at each call
};

// The disassembly, indented under its source lines and inlined calls.
std::string assembly_table(const Listing& listing, symbols::SourceFiles& sources, const AssemblyOptions& options);

// The mnemonic and the operands, in two columns.
std::string instruction_text(const disasm::Instruction& instruction);

std::string with_remark(const std::string& text, const std::string& remark);

}  // namespace tally::annotate
