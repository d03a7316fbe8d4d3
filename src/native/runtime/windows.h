// A window is the memory in which one thread counts; abi/layout.h has its map. The caller holds the Lock.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// With room for every known module's counters. Null if there is no address space for it.
Window* make_window();
// Makes it the thread's. GS is left as it is.
void give_window(Thread& thread, Window& window);
void point_gs_at(const Window& window);
// The header of the window that GS points at; null if it points at none. Needs no Lock.
abi::Window* window_at_gs(u64* base = nullptr);

// Unmaps a window that no thread will use again. Its counts stay in the file.
void drop_window(Window& window);

// Gives every window room for a new module's counters. False if some have none.
bool map_area_everywhere(const Area& area);
bool map_into_window(Window& window, u32 offset, u32 size);

// From the window's heap: zeroed and aligned for slots; 0 if the heap is full.
u32 allocate(Window& window, u32 size);
// Makes sure that this much more can be allocated with no system call.
bool reserve_heap(Window& window, u32 size);

// Chooses the system calls that the runtime sees.
void set_hooks(abi::Window& header);
// From now on the runtime sees the system calls that take a descriptor.
void hook_descriptor_calls();

// Whether the address is in a window, or in other memory that the runtime has mapped for itself. Needs no Lock.
bool is_runtime_memory(u64 address);

}  // namespace tally::runtime
