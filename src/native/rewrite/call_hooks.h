#pragma once

#include <string_view>

#include "native/rewrite/job.h"

namespace tally::rewrite {

// What must happen just before the block's transfer, when that goes through the GOT, or at its start, when it begins
// a function of a telling name.
abi::CallHook hook_before_transfer(const Job& job, const cfg::Block& block);
abi::CallHook hook_on_entry(const Job& job, const cfg::Function& function);
abi::CallHook hook_after_call(const Job& job, const cfg::Block& block);

// Whether a `syscall` that ends the block may be one that the runtime must see.
enum class SyscallHook : u8 { none, call, exit_without_stack };
SyscallHook syscall_hook(const Job& job, u32 block);

}  // namespace tally::rewrite
