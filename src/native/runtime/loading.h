// Under `record`: loading the program's loader, and giving that loader rewritten libraries.
#pragma once

#include <elf.h>

#include "native/runtime/state.h"

namespace tally::runtime {

// `base` is added to the segment's address.
bool map_segment(i64 file, u64 base, const Elf64_Phdr& segment);

// Maps a rewritten loader as the kernel would have, and returns its descriptor.
const abi::Descriptor& map_loader(i64 file);

// These follow the loader's own system calls, whose results are in `registers`.
// Puts the rewritten library in the place of the file that was just opened, if there is one.
void after_opening_library(Thread& thread, Registers& registers, const char* name);
void after_library_status(Thread& thread, FileStatus& status);
void after_mapping_library(Thread& thread, const Registers& registers);

// The loader has done its work, and the program's own code is about to run.
void begin_program(Thread& thread);
// From now on the auxiliary vector gives the original's program headers.
void show_own_headers();

}  // namespace tally::runtime
