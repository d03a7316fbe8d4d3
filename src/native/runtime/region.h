// Shared memory. The caller holds the Lock.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Each makes the process's ledger, as a copy of `inherited` if that is given.
void open_recorders_region(i64 file, u32 outer_pid);
void open_raw_profile(const abi::Ledger* inherited);
void open_ledger(const abi::Ledger* inherited, u32 outer_pid);

// Copies bytes into the region, and returns their granule, or 0.
u32 store_in_region(const u8* bytes, u32 size);
// Returns an index into the ledger's text.
u32 add_text(const char* text, u32 size);

// Gives a window a new arena, with room for every module's counters.
void bind_arena(Thread& thread);
// Makes every window hold this range.
void want_in_all_windows(u32 begin, u32 end);
void map_into_window(Thread& thread, u32 offset, u32 size);

// Zeroed and aligned for slots; 0 if the heap is full.
u32 allocate(Thread& thread, u32 size);

}  // namespace tally::runtime
