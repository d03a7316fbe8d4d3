// What `export --format bolt` and `optimize` share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pgo/subject.h"

namespace tally::pgo {

// The path of the newest llvm-bolt on $PATH.
std::optional<std::string> newest_bolt();

// Fails, with the cause, if BOLT cannot take this file. `path` is its name for the user.
void check_fit_for_bolt(const elf::File& file, const std::string& path);

// Without the linker's relocations, BOLT can reorder blocks but cannot move functions.
bool has_relocations(const elf::File& file);

// The options that suit this file.
std::vector<std::string> bolt_options(const elf::File& file);

// Writes BOLT's branch profile, and tells the user what it covers and which flags are missing.
void write_fdata(const Subjects& subjects, OutputFile& output);

}  // namespace tally::pgo
