// Names tasks and interrupts as their author would.
//
// Many kernels start every task in one wrapper, which calls the task's own function through a pointer:
//
//   thread_entry > sensor_main        these tasks are named sensor_main and logger_main
//   thread_entry > logger_main
//
// Many vectors may share one handler. Each has a row, which takes the alias that is named after its vector
// (HardFault_Handler), or else the handler's name and the cause (trap_entry [timer]).
#pragma once

#include <span>
#include <string>
#include <vector>

#include "qemu/record/process_watcher.h"
#include "qemu/record/snapshot.h"

namespace tally::guest {

// `open_nodes` has each context's innermost frame. The name is empty for the code that a CPU or thread starts with.
std::vector<std::string> names_of_contexts(GuestProcess& process, const Snapshot& snapshot,
                                           std::span<const u32> open_nodes, const ModuleList& modules);

}  // namespace tally::guest
