// The system calls that the runtime must see; abi/module.h lists them.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Returns the registers to go on with, which move if a clone changes the stack.
Registers* before_syscall(Thread& thread, Registers& registers);
void after_syscall(Thread& thread, Registers& registers);

// The program is about to use the GS segment, so the process goes on uncounted.
void give_up_gs(Registers& registers);

}  // namespace tally::runtime
