// What code is where. The caller holds the Lock.
#pragma once

#include "native/abi/position.h"
#include "native/runtime/state.h"

namespace tally::runtime {

// The module that this copy of the runtime is in.
inline const abi::Descriptor& own_descriptor() {
  return *at<abi::Descriptor>(word(&tally_header) + tally_header.descriptor);
}
// Null unless there is one at this readable address.
const abi::Descriptor* descriptor_at(u64 address);

// Gives a freshly loaded module its counters.
void register_module(const abi::Descriptor& descriptor, const char* path);
// For a forked child's new raw profile.
void store_graphs_again();
void forget_modules(u64 begin, u64 end);

// Null where no module is known.
const Module* known_module_at(u64 address);
// Asks the kernel about an address that is in no known module.
const Module* module_at(u64 address);

// The original address for one in a copy, and any other as it is.
u64 to_original(u64 address);

}  // namespace tally::runtime
