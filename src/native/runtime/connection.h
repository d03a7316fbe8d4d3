// The recorded process's side of abi/protocol.h. There are three ways to the recorder:
//
//   its socket's name   the usual way, which leaves no descriptor open
//   a kept socket       opened just before the process leaves the recorder's network namespace
//   a mailbox           in the counter file, which is kept open from just before a sandbox forbids sockets
//
// A kept descriptor has a high number, and the program cannot close it.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

struct Files {
  File of[abi::kMaxFiles];
  bool is_borrowed = false;  // the first is the program's, and is not closed once it is sent
};

enum class Outcome : u8 {
  answered,
  interrupted,  // a signal has been put off, and the wait may be long
  unreachable,
  recorder_is_gone,
};

// Sends `files`, and replaces them by those of the answer. Only the first `answer_size` bytes of that are wanted.
Outcome ask(Thread& thread, abi::Request request, const char* name, Files& files, abi::Answer* answer, u64 answer_size);

// Also true where there is no way to tell.
bool is_recorder_there(const Thread& thread);

bool allows_connecting(const Filter* filters);

// The caller of these two does not hold the Lock.
void keep_socket(Thread& thread);
void keep_counter_file(Thread& thread);

// For close, close_range, dup2 and dup3. Does the call itself where it would close a kept descriptor.
void protect_kept_descriptors(Thread& thread, Registers& registers);

}  // namespace tally::runtime
