#include "native/runtime/slot_table.h"

#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

using abi::Slot;

constexpr u32 kFirstTableBits = 3;
// A search runs on past the last home slot rather than wrapping, and always ends at an empty one.
constexpr u32 kSpareSlots = 4;

u32 first_slot(const abi::Site& site) { return site.table & -u32{TALLY_SLOT_SIZE}; }
u32 shift_of(const abi::Site& site) { return site.table % TALLY_SLOT_SIZE; }
bool is_stale(const Slot& slot) { return (slot.key & abi::kStaleKey) != 0; }

abi::TableHeader& header_of(const Window& window, const abi::Site& site) {
  return window.get<abi::TableHeader>(first_slot(site) - TALLY_SLOT_SIZE);
}

// The key's slot, or the empty one where it would go.
u32 probe(const Window& window, const abi::Site& site, u64 key) {
  u32 slot = first_slot(site) + (static_cast<u32>(key) * TALLY_HASH_FACTOR >> shift_of(site)) * TALLY_SLOT_SIZE;
  while (window.get<Slot>(slot).key != key && window.get<Slot>(slot).key != 0) slot += TALLY_SLOT_SIZE;
  return slot;
}

// Returns 0 if the table must grow first. A call through a null pointer counts on an empty slot, which then stays so.
u32 try_insert(const Window& window, const abi::Site& site, const Slot& entry) {
  if (site.table == 0) return 0;
  abi::TableHeader& header = header_of(window, site);
  const u32 offset = probe(window, site, entry.key);
  Slot& slot = window.get<Slot>(offset);
  const bool is_last = offset == first_slot(site) + (header.slots - 1) * TALLY_SLOT_SIZE;
  if (3 * header.used > header.slots || is_last || slot.count != 0) return 0;
  slot = {0, entry.destination, 0, entry.step, entry.target};
  publish(slot.key, entry.key);
  header.used++;
  return offset;
}

// A plugin that is loaded again and again leaves a stale slot each time. Those of one target are made one, and the
// others are emptied. A live target that this cuts off from its home slot is simply added again.
bool merge_stale_slots(const Window& window, const abi::Site& site) {
  constexpr u32 kLargestTable = 1024;
  const Slots slots = slots_of(window, site);
  u32 freed = 0;
  for (Slot* slot = slots.begin(); slot != slots.end() && slots.count <= kLargestTable; slot++) {
    for (Slot* other = slot + 1; other != slots.end() && is_stale(*slot); other++) {
      if (other->key != slot->key || other->target.code != slot->target.code) continue;
      slot->count += other->count;
      *other = Slot();
      freed++;
    }
  }
  if (freed != 0) header_of(window, site).used -= freed;
  return freed != 0;
}

bool grow(Window& window, abi::Site& site) {
  const Slots old = slots_of(window, site);
  const u32 bits = site.table == 0 ? kFirstTableBits : 32 - shift_of(site) + 1;
  const u32 slots = (1U << bits) + kSpareSlots;
  const u32 memory = allocate(window, (slots + 1) * TALLY_SLOT_SIZE);
  if (memory == 0) return false;
  window.get<abi::TableHeader>(memory) = {first_slot(site), slots, 0};
  publish(site.table, memory + TALLY_SLOT_SIZE + (32 - bits));
  for (const Slot& slot : old) {
    if (slot.key != 0 && !is_stale(slot)) try_insert(window, site, slot);
  }
  return true;
}

}  // namespace

u32 target_count(const Window& window, const abi::Site& site) {
  return site.table != 0 ? header_of(window, site).used : 0;
}

Slots slots_of(const Window& window, const abi::Site& site) {
  return {&window.get<Slot>(first_slot(site)), site.table != 0 ? header_of(window, site).slots : 0};
}

Slots slots_before(const Window& window, Slots newer) {
  const u32 first = reinterpret_cast<const abi::TableHeader*>(newer.begin() - 1)->previous;
  return {&window.get<Slot>(first), first != 0 ? window.get<abi::TableHeader>(first - TALLY_SLOT_SIZE).slots : 0};
}

u32 find_slot(const Window& window, const abi::Site& site, u64 key) {
  const u32 slot = site.table != 0 ? probe(window, site, key) : 0;
  return slot != 0 && window.get<Slot>(slot).key != 0 ? slot : 0;
}

u32 insert_slot(Window& window, abi::Site& site, const Slot& entry) {
  do {
    if (const u32 slot = try_insert(window, site, entry)) return slot;
  } while (merge_stale_slots(window, site) || grow(window, site));
  window.get<Slot>(kScratchSlot) = entry;
  return kScratchSlot;
}

}  // namespace tally::runtime
