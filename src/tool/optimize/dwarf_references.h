#pragma once

#include "binary/elf/file.h"
#include "tool/optimize/elf_editor.h"

namespace tally::optimize {

// BOLT moves the entries of .debug_info, but does not update the references to them inside location expressions. GCC
// writes those for pointers and parameters that it has optimised away. This updates them in `copy`.
void update_expression_references(const elf::File& original, ElfEditor& copy);

}  // namespace tally::optimize
