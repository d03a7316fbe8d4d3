// Seccomp. The runtime keeps a copy of each filter that the program installs, and runs it on every system call of its
// own before making that call. So it never does what the program has forbidden itself, and the sandbox stays as tight
// as it was.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Its instructions follow it.
struct Filter {
  const Filter* previous;
  u64 size;  // of the instructions, in bytes
};

struct Call {
  u64 number;
  u64 arguments[6] = {};
};

// Whether the filters let the runtime make this call unnoticed.
bool allows(const Filter* filters, const Call& call);
bool allows_mapping(const Filter* filters);
bool allows_blocking_signals(const Filter* filters);
// Whether the program's own call in `registers` gets as far as the kernel.
bool reaches_kernel(const Thread& thread, const Registers& registers);

// For a prctl or seccomp call that may install a filter.
void before_confinement(Thread& thread, Registers& registers);

// Filters outlive exec, so they are handed on, newest first.
u32 packed_size(const Filter* filters);
void pack_filters(const Filter* filters, u8* out);
void inherit_filters(Thread& thread, const u8* bytes, u32 size);

}  // namespace tally::runtime
