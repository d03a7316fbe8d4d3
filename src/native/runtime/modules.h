// What code is where.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// The module that this copy of the runtime is in.
inline const abi::Descriptor& own_descriptor() {
  return *at<abi::Descriptor>(word(&tally_header) + tally_header.descriptor);
}

inline u64 base_of(const abi::Descriptor& descriptor) { return word(&descriptor) - descriptor.address; }

// Null unless there is one at this readable address.
const abi::Descriptor* descriptor_at(u64 address);

// These three need no Lock. They give null where no module is known.
Module* known_module_at(u64 address);
// The counted module whose area holds this frame, call site or Site.
Module* module_of_area(u32 offset);
// The original address for one in a copy, and any other as it is.
u64 to_original(u64 address);

// The caller of the rest holds the Lock.

// Gives a freshly loaded module its counters. If there is no room for them, the module runs as it is.
void register_module(const abi::Descriptor& descriptor, const abi::Original* original);
// Forgets the modules that were unmapped with this range.
void forget_modules(u64 begin, u64 end);
// Asks the kernel about an address that is in no known module. Null if there is nothing there.
Module* module_at(u64 address);

abi::CodeRecord& code_record(u32 index);
// These two are for a forked child, whose list of code is a copy of one that its parent may have changed since.
void restate_modules();
void store_graphs_again();

}  // namespace tally::runtime
