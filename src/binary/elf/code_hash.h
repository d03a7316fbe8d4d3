#pragma once

#include <string>

#include "binary/elf/file.h"

namespace tally::elf {

// A hash of the file's executable segments and their addresses, as 32 hex digits. It tells apart two programs that were
// given one build id, and is the same for a stripped copy.
std::string code_hash(const File& file);

}  // namespace tally::elf
