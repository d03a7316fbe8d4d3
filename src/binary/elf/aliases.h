// One address often has several symbols: `malloc`, `__libc_malloc` and `__GI___libc_malloc`. Every part of tally picks
// among them by the rule here, so a function has the same name in a recording, a listing and an export.
#pragma once

#include <tuple>

#include "binary/elf/file.h"

namespace tally::elf {

// The symbol with the least rank is the one that a programmer would most likely have written. In order, that is: a
// function rather than a label, one with a size, the fewest leading underscores, global before weak before local, the
// shortest, and the first in the alphabet.
inline auto alias_rank(const Symbol& symbol) {
  const std::string_view name = symbol.name.substr(0, symbol.name.find('@', 1));
  const bool is_mangled = name.starts_with("_Z") || name.starts_with("_R");
  const size_t underscores = is_mangled ? 0 : name.find_first_not_of('_');
  return std::tuple(symbol.type == STT_NOTYPE, symbol.size == 0, underscores, symbol.binding == STB_LOCAL,
                    symbol.binding == STB_WEAK, name.size(), name);
}

}  // namespace tally::elf
