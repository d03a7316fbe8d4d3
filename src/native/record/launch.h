// Starts the command's own program. Every later one is started by the runtime of the process before it, in the same
// way.
#pragma once

#include "native/record/command.h"
#include "native/record/service.h"
#include "profile/recording/supervisor.h"

namespace tally::record {

// `reply` is the service's answer to a request for the command's program.
void launch(const Command& command, const Reply& reply, const abi::RecorderAddress& recorder, bool is_repeatable,
            Supervisor& supervisor);

}  // namespace tally::record
