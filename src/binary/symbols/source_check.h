#pragma once

#include <span>
#include <string_view>

#include "binary/symbols/debug_info.h"

namespace tally::symbols {

// Whether a text, given by its checksum and its lines, is something other than what the compiler read as `file`.
bool is_other_text(const SourceFile& file, const std::array<u8, 16>& md5_of_text,
                   std::span<const std::string_view> lines);

}  // namespace tally::symbols
