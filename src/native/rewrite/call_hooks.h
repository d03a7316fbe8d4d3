#pragma once

#include <string_view>

#include "native/rewrite/job.h"

namespace tally::rewrite {

// What must happen just before the block's transfer, when that goes through the GOT, or at its start, when it begins
// a function of a telling name.
abi::CallHook hook_before_transfer(const Job& job, const cfg::Block& block);
abi::CallHook hook_on_entry(const Job& job, const cfg::Function& function);
abi::CallHook hook_after_call(const Job& job, const cfg::Block& block);

// Whether this is the last of the five instructions with no effect by which a program asks something of valgrind or
// tally.
bool ends_client_request(const cfg::Program& program, const x86::Instruction& instruction);

// Whether this is the `push` with which a PLT goes to the loader to bind a symbol. The stub has pushed one word
// already.
bool starts_lazy_binding(const cfg::Program& program, const x86::Instruction& instruction);

// For a block that ends in `syscall`, if the block itself shows it.
std::optional<u64> syscall_number(const cfg::Program& program, const cfg::Block& block);

}  // namespace tally::rewrite
