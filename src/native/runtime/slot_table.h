// A site's hash table of targets, as lookup.S searches it. Only the window's own thread changes a table's shape.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// For a target that the heap has no room for.
constexpr u32 kScratchSlot = TALLY_WINDOW_HEADER + offsetof(abi::Window, scratch);

// These give the slot's offset; the first gives 0 if there is none.
u32 find_slot(const Window& window, const abi::Site& site, u64 key);
u32 insert_slot(Window& window, abi::Site& site, const abi::Slot& entry);

// The number of targets in the table, and its slots, of which some are empty.
u32 target_count(const Window& window, const abi::Site& site);
struct Slots {
  abi::Slot* begin() const { return first; }
  abi::Slot* end() const { return first + count; }

  abi::Slot* first;
  u32 count;
};
Slots slots_of(const Window& window, const abi::Site& site);
// The table that `newer` grew out of, which keeps its counts.
Slots slots_before(const Window& window, Slots newer);

}  // namespace tally::runtime
