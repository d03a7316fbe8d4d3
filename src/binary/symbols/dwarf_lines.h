#pragma once

#include <functional>
#include <memory>

#include "binary/symbols/debug_info.h"
#include "binary/symbols/symbol_table.h"

namespace tally::symbols {

// `file` holds the DWARF and must outlive the result. `symbols` is called only if the linker folded functions.
std::unique_ptr<DebugInfo> read_dwarf(Build build, const elf::File& file, std::function<const SymbolTable&()> symbols);

}  // namespace tally::symbols
