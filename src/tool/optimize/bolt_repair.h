// The known ways in which BOLT writes a broken program and exits 0. Each is repaired, or refused beforehand.
#pragma once

#include <string>

#include "binary/elf/file.h"
#include "tool/optimize/elf_editor.h"

namespace tally::optimize {

// Fails if no copy of this file could work. `path` is its name for the user.
void check_copy_can_work(const elf::File& file, const std::string& path);

// `output` is what BOLT has made of `original`, and `editor` holds a copy of it.
void repair_bolt_output(const elf::File& original, const elf::File& output, ElfEditor& editor);

}  // namespace tally::optimize
