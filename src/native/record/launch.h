// Starts the command's own program. Every later one is started by the runtime of the process before it, in the same
// way.
#pragma once

#include <csignal>

#include "native/record/command.h"
#include "native/record/service.h"

namespace tally::record {

// `reply` is the service's answer to a request for the command's program, and `mask` has the signals that it should
// block. Returns the exec, for a process that blocks all signals; that returns only if it fails, with errno set.
std::function<void()> launch(const Command& command, const Reply& reply, const abi::RecorderAddress& recorder,
                             bool is_repeatable, const sigset_t& mask);

}  // namespace tally::record
