#pragma once

#include "base/support/bytes.h"

namespace tally::symbols {

// Whether the header of the line table at `offset` describes its files in forms that exist. LLVM 19 crashes if not.
bool has_sound_line_header(Bytes section, u64 offset);

}  // namespace tally::symbols
