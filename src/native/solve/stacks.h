// From the runtime's trees to the profile's.
#pragma once

#include "native/solve/collector.h"

namespace tally::solve {

// Appends a Thread for each that had the arena.
void read_stacks(const ArenaView& arena, const ProcessModules& modules, u32 pid, std::vector<Thread>& threads);

// Keeps the trees of many processes within a multiple of `max_nodes`. Returns 1 if it had to fold.
u64 bound_stacks(std::vector<Thread>& threads, u64 max_nodes);

// A function can be on a stack before any of its instructions has run.
void list_framed_functions(Profile& profile, std::span<const Frame> more_frames,
                           std::span<const ModuleReadings> modules);

// Makes the stacks' weights sum to the instruction total, which a thread that was cut off can miss by a little.
// Returns by how much they were off.
u64 balance_stacks(Profile& profile);

}  // namespace tally::solve
