// A program that looks at its own files must find the originals. There are many ways to spell /proc/self/exe, so the
// runtime lets each system call run, and then looks at what it gave.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// These follow a system call that has succeeded, and change its result where it shows a rewritten file.
void after_open(Thread& thread, Registers& registers, u64 flags);
void after_readlink(Registers& registers, i64 folder, u64 path, u64 buffer, u64 size);
void after_stat(FileStatus& status);
void after_statx(const Registers& registers);

// For a system call whose first argument is a descriptor: the files that after_open() has chosen to watch.
void before_using_descriptor(Thread& thread, Registers& registers);

}  // namespace tally::runtime
