// A signal can come while a thread is inside tally's own code: between the instructions that open a frame, in a lookup,
// or in the runtime's C++. There the registers are not the program's and a count may be half made, so a handler would
// see an address that the program does not have, and could not safely run counted code.
//
// Such a signal is put off. The wrapper notes it, blocks all others, sets the processor's trap flag and returns. Each
// following instruction raises SIGTRAP, until the thread is between two of the program's own instructions; there the
// trap's frame is turned into that of the signal that was put off. The C++ is not stepped through: the flag is set in
// the registers that it will return to.
//
// So the runtime needs no system call to keep signals out, which makes it faster, and lets it work in a sandbox. It
// still blocks them where it does not wrap all handlers, and around the calls that make or replace a thread.
#pragma once

#include "native/runtime/signal_frame.h"
#include "native/runtime/state.h"

namespace tally::runtime {

// Until the request ends. Nothing happens if the sandbox forbids it.
void block_signals(Registers& registers);
void unblock_signals(Registers& registers);
// False if a signal has been put off, which must be delivered first.
bool block_signals_unless_deferred(const Thread& thread, Registers& registers);
// Makes the request come again, once that signal has been handled.
void retry_after_signal(Thread& thread, Registers& registers);
// For a thread that exits: another may take the signals that were meant for the process.
void pass_on_deferred_signals(Thread& thread);

// `registers` are the wrapper's.
void defer(Thread& thread, const Registers& registers, SignalFrame& frame, const Action& action);
void keep_stepping(const Registers& registers, SignalContext& context);

// Turns `frame` into that of the signal that was put off last, and returns that signal's action. The frame moves if the
// action wants another stack, and so do the registers.
Action take_deferred(Thread& thread, Registers*& registers, SignalFrame*& frame);

}  // namespace tally::runtime
