// The system calls that the runtime must see; abi/module.h lists them.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// These return the registers to go on with, which move if the thread changes its stack.
Registers* before_syscall(Thread& thread, Registers& registers);
Registers* after_syscall(Thread& thread, Registers& registers);

// The program is about to use the GS segment, so the process goes on uncounted.
void give_up_gs(Registers& registers);

}  // namespace tally::runtime
