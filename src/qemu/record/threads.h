// Turns a process's contexts into the profile's threads, with their names, stacks and figures.
#pragma once

#include <vector>

#include "qemu/record/process_watcher.h"
#include "qemu/record/snapshot.h"

namespace tally::guest {

// One thread for each context of the snapshot, in order. Those that ran nothing have no stacks.
std::vector<Thread> threads_of(GuestProcess& process, const Snapshot& snapshot, const ModuleList& modules);

}  // namespace tally::guest
