// Which recordings a profile holds, and how they ended.
#pragma once

#include <string>

#include "profile/model/profile.h"

namespace tally {

// A random value for Run::id.
std::string new_run_id();

// "0", "3" or "SIGKILL", for Run::exit and Process::exit. `wait_status` is that of a process that has ended.
std::string exit_text(int wait_status);

// Whether `a` and `b` are different snapshots of one recording that hold some of the same counts.
bool overlap(const Run& a, const Run& b);

// Every reader of version 1 calls this before normalize(). In that version's stacks a tail call replaced its caller's
// frame, so they get a gap which keeps them from being taken for today's.
void mark_old_stacks(Profile& profile);

}  // namespace tally
