// What happens around a signal handler.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Returns the registers to go on with, which move if the signal's frame does.
Registers* on_signal(Thread& thread, Registers& registers);
void on_handler_returned(Thread& thread, Registers& registers);
void before_sigreturn(Thread& thread, Registers& registers);

}  // namespace tally::runtime
