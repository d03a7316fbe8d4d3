// The kernel runs the runtime's wrapper in place of each of the program's signal handlers, and for faults that would
// kill the process. The program is shown its own actions.
#pragma once

#include "native/runtime/signal_frame.h"
#include "native/runtime/state.h"

namespace tally::runtime {

// The caller of these holds the Lock. `lasting` is a module that is never unloaded.
void begin_wrapping_signals(Thread& thread, const abi::Descriptor& lasting);
void wrap(Thread& thread, u64 signal);
void wrap_again(Thread& thread);
void stop_wrapping_signals();
// For a sandbox in which the wrapper could not let a fault take its course.
void unwrap_faults_if_forbidden(Thread& thread, const Filter* filters);

// Shows a C library that is not rewritten the program's own action, until wrap_again().
void unwrap_for_a_moment(Thread& thread, u64 signal);

// Does the rt_sigaction in `registers`, unless it is one for the kernel to refuse.
void change_action(Thread& thread, Registers& registers);

// The runtime needs SIGTRAP even if the program ignores it, but exec must hand on that it is ignored.
void hand_on_ignored_trap(const Thread& thread, bool is_for_exec);
bool is_trap_wrapped();

i64 kernel_action(u64 signal, const Action* action, Action* old);

}  // namespace tally::runtime
