// Gets debug info through BOLT intact, or finds out that it is not.
#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>

#include "binary/symbols/binary.h"
#include "tool/optimize/elf_editor.h"

namespace tally::optimize {

// Why BOLT cannot update the debug info of this file, as a clause for the user. Nothing if it can.
std::optional<std::string> debug_info_obstacle(const elf::File& file);

// An attribute as .debug_abbrev declares it.
struct AbbreviatedAttribute {
  u64 code = 0;
  u64 form = 0;
  i64 value = 0;  // of a DW_FORM_implicit_const

  auto operator<=>(const AbbreviatedAttribute&) const = default;
};

// The attributes that were hidden from BOLT, by the codes that stand in for them.
using HiddenConstants = std::map<u64, AbbreviatedAttribute>;

// Changes the debug info of BOLT's input into a form that BOLT copies correctly. Fails if there is none.
HiddenConstants prepare_debug_info(const elf::File& file, ElfEditor& input);

// Undoes those changes in BOLT's output.
void restore_debug_info(const HiddenConstants& hidden, ElfEditor& output);

// A difference in what the debug info of the two files says of the same code, as a clause. Nothing if they agree.
std::optional<std::string> debug_info_difference(const symbols::Binary& original, const symbols::Binary& copy);

}  // namespace tally::optimize
