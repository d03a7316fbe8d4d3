#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// The caller of these two holds the Lock.
void begin_wrapping_signals(Thread& thread);
void wrap_again(Thread& thread);

// Shows a C library that is not rewritten the program's own action, until wrap_again().
void unwrap_for_a_moment(Thread& thread, u64 signal);
// Does the rt_sigaction in `registers`. Returns false if the system call should run as it is.
bool change_action(Thread& thread, Registers& registers);

void on_signal(Thread& thread, Registers& registers);
void on_handler_returned(Thread& thread, Registers& registers);
void on_sigreturn(Thread& thread, Registers& registers);

}  // namespace tally::runtime
