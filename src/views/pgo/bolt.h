// Finding llvm-bolt, and what it needs of a file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "binary/elf/file.h"

namespace tally::pgo {

// The path of the newest llvm-bolt on $PATH.
std::optional<std::string> newest_bolt();

// These fail, with the cause, if BOLT cannot take this file. `path` is its name for the user.
void check_code_for_bolt(const elf::File& file, const std::string& path);
void check_symbols_for_bolt(const elf::File& file, const std::string& path);

// Without the linker's relocations, BOLT can reorder blocks but cannot move functions.
bool has_relocations(const elf::File& file);

// The options that suit this file.
std::vector<std::string> bolt_options(const elf::File& file);

}  // namespace tally::pgo
