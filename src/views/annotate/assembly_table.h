#pragma once

#include <string>

#include "binary/symbols/source_files.h"
#include "views/annotate/listing.h"

namespace tally::annotate {

// The disassembly, indented under its source lines and inlined calls. The unwind rules are those at each call.
std::string assembly_table(const Listing& listing, symbols::SourceFiles& sources, bool with_unwind_rules);

// The mnemonic and the operands, in two columns.
std::string instruction_text(const disasm::Instruction& instruction);

std::string with_remark(const std::string& text, const std::string& remark);

}  // namespace tally::annotate
