// Serves the processes whose sandboxes forbid sockets; see abi::Mailbox.
#pragma once

#include "native/record/service.h"

namespace tally::record {

// Returns whether any of the files has mailboxes, and so must be looked at again soon.
bool serve_mailboxes(const CounterFiles& files, Service& service);

}  // namespace tally::record
