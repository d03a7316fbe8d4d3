#include "native/runtime/sites.h"

#include "native/runtime/modules.h"
#include "native/runtime/region.h"

namespace tally::runtime {
namespace {

using abi::Arrival;
using abi::SiteKind;
using abi::Slot;

constexpr u32 kFirstTableBits = 3;
// A search runs on past the last home slot rather than wrapping, and always ends at an empty one.
constexpr u32 kSpareSlots = 4;
constexpr u32 kInterruptions = TALLY_ARENA + offsetof(abi::Arena, interruptions);
// For a target that the heap has no room for.
constexpr u32 kScratchSlot = TALLY_ARENA + offsetof(abi::Arena, scratch);

u32 first_slot(const abi::Site& site) { return site.table & -u32{TALLY_SLOT_SIZE}; }
u32 shift_of(const abi::Site& site) { return site.table % TALLY_SLOT_SIZE; }
abi::TableHeader& header_of(Thread& thread, u32 slots) {
  return thread.in_window<abi::TableHeader>(slots - TALLY_SLOT_SIZE);
}

// The key's slot, or the empty one where it would go.
u32 probe(Thread& thread, const abi::Site& site, u64 key) {
  u32 slot = first_slot(site) + (static_cast<u32>(key) * TALLY_HASH_FACTOR >> shift_of(site)) * TALLY_SLOT_SIZE;
  while (thread.in_window<Slot>(slot).key != key && thread.in_window<Slot>(slot).key != 0) slot += TALLY_SLOT_SIZE;
  return slot;
}

// Returns 0 if the table must grow first. A call through a null pointer counts on an empty slot, which then stays so.
u32 try_insert(Thread& thread, const abi::Site& site, const Slot& entry) {
  if (site.table == 0) return 0;
  abi::TableHeader& header = header_of(thread, first_slot(site));
  const u32 offset = probe(thread, site, entry.key);
  Slot& slot = thread.in_window<Slot>(offset);
  const bool is_last = offset == first_slot(site) + (header.slots - 1) * TALLY_SLOT_SIZE;
  if (3 * header.used > header.slots || is_last || slot.count != 0) return 0;
  slot = {0, entry.destination, 0, entry.clock, entry.target};
  publish(slot.key, entry.key);
  header.used++;
  return offset;
}

bool grow(Thread& thread, abi::Site& site) {
  const u32 old = first_slot(site);
  u32 live = 0;
  const auto for_each_live = [&](const auto& visit) {
    for (u32 i = 0; old != 0 && i < header_of(thread, old).slots; i++) {
      const Slot& slot = thread.in_window<Slot>(old + i * TALLY_SLOT_SIZE);
      if (slot.key != 0 && (slot.key & abi::kStaleKey) == 0) visit(slot);
    }
  };
  for_each_live([&](const Slot&) { live++; });
  const bool is_mostly_stale = old != 0 && 2 * live < header_of(thread, old).used;
  const u32 bits = old == 0 ? kFirstTableBits : 32 - shift_of(site) + (is_mostly_stale ? 0 : 1);
  const u32 slots = (1U << bits) + kSpareSlots;
  const u32 memory = allocate(thread, (slots + 1) * TALLY_SLOT_SIZE);
  if (memory == 0) return false;
  thread.in_window<abi::TableHeader>(memory) = {old, slots, 0};
  publish(site.table, memory + TALLY_SLOT_SIZE + (32 - bits));
  for_each_live([&](const Slot& slot) { try_insert(thread, site, slot); });
  return true;
}

u32 insert(Thread& thread, abi::Site& site, const Slot& entry) {
  do {
    if (const u32 slot = try_insert(thread, site, entry)) return slot;
  } while (grow(thread, site));
  thread.in_window<Slot>(kScratchSlot) = entry;
  return kScratchSlot;
}

bool list_as_used(Thread& thread, u32 site) {
  const u32 record = allocate(thread, sizeof(abi::UsedSite));
  if (record == 0) return false;
  thread.in_window<abi::UsedSite>(record) = {site, thread.arena().last_site};
  publish(thread.arena().last_site, record);
  return true;
}

// Whether the target may be the one that the site's own code compares with first.
bool suits_inline_slot(const Module& from, const Slot& entry) {
  const bool needs_routine = (from.descriptor->has(abi::kSwapsReturns) && entry.target.is_elsewhere) ||
                             (from.descriptor->has(abi::kHasStacks) && entry.target.arrival == Arrival::foreign);
  if (entry.clock != 0 || needs_routine) return false;
  if (entry.target.is_elsewhere || entry.target.arrival != Arrival::entry) return true;
  // The lazy half of a PLT entry runs once, and lies just after the jump to it.
  const abi::Graph& graph = from.graph();
  const u32 block = abi::find_original(graph, from.offset_of(entry.key)).block;
  return *at<u8>(entry.key) != 0x68 || graph.blocks[block].has(abi::kIsEntry);
}

void resolve_original(const Module& module, SiteKind kind, const Module* from, Slot& slot) {
  const abi::Graph& graph = module.graph();
  const u32 offset = module.offset_of(slot.key);
  if (kind == SiteKind::ret || kind == SiteKind::to_copy) {
    const u32 point = abi::find_return_point(graph, offset);
    // A function's first instruction may follow a call that never returns.
    const abi::Position start = abi::find_original(graph, offset);
    const bool is_entry = start && start.done == 0 && graph.blocks[start.block].has(abi::kIsEntry);
    if (point != 0 && !is_entry) {
      slot.destination = module.begin + point;
      slot.target.arrival = Arrival::resumed;
      return;
    }
  }
  const abi::Position position = kind == SiteKind::to_copy ? abi::Position() : abi::find_original(graph, offset);
  if (!position) return;
  const abi::Block& block = graph.blocks[position.block];
  // A trampoline stays right when another module takes this one's place.
  if (module.may_vanish && &module != from && position.done == 0 && block.has(abi::kCountsDoor)) return;
  slot.destination = module.begin + position.copy - (position.done == 0 ? block.hook_length : 0);
  slot.clock = module.descriptor->has(abi::kHasStacks) ? static_cast<i32>(-abi::unclocked_at(graph, position)) : 0;
  slot.target.arrival = Arrival::entry;
}

}  // namespace

Slot resolve(u64 address, SiteKind kind, const Module* from) {
  Slot slot{address, address, 0, 0, {.is_elsewhere = true}};
  if (kind == SiteKind::to_original) {
    slot.destination = to_original(address);
    return slot;
  }
  const Module* module = kind == SiteKind::to_copy ? known_module_at(address) : module_at(address);
  if (module == nullptr) return slot;
  slot.target.instance = module->instance & ((1U << 29) - 1);
  if (module->is_in_copy(address) || module->is_in_runtime(address)) {
    slot.target.arrival = Arrival::resumed;
  } else if (module->descriptor != nullptr) {
    resolve_original(*module, kind, from, slot);
  }
  slot.target.is_elsewhere = from == nullptr || module->begin != from->begin || slot.target.arrival == Arrival::foreign;
  return slot;
}

u32 add_target(Thread& thread, u32 site_offset, u64 address) {
  const Module from = *known_module_at(word(&tally_header));
  const abi::SiteOrigin origin =
      from.graph().sites[(site_offset - from.area - from.descriptor->sites) / TALLY_SLOT_SIZE];
  const Slot entry = resolve(address, origin.kind, &from);
  abi::Site& site = thread.in_window<abi::Site>(site_offset);
  if (site.key == 0 && site.table == 0) list_as_used(thread, site_offset);
  if (address == process().entry) thread.is_loading = false;

  if (origin.has_inline_slot && site.key == 0 && site.count == 0 && address != 0 && suits_inline_slot(from, entry)) {
    site.destination = entry.destination;
    site.target = entry.target;
    site.count = 1;
    publish(site.key, address);
    // The routine goes on with a slot, which it counts too.
    thread.in_window<Slot>(kScratchSlot) = entry;
    return kScratchSlot;
  }
  return insert(thread, site, entry);
}

void note_interruption(Thread& thread, u64 address, i64 change) {
  abi::Site& site = thread.in_window<abi::Site>(kInterruptions);
  u32 slot = site.table != 0 ? probe(thread, site, address) : 0;
  if (slot == 0 || thread.in_window<Slot>(slot).key == 0) {
    Slot entry = resolve(address & ~abi::kFaultOnEntry, SiteKind::jump, nullptr);
    entry.key = entry.destination = address;
    if (site.table == 0) list_as_used(thread, kInterruptions);
    slot = insert(thread, site, entry);
  }
  thread.in_window<Slot>(slot).count += change;
}

void forget_targets(u64 begin, u64 end) {
  const auto forget = [&](u64& key) {
    if (key >= begin && key < end) publish(key, key | abi::kStaleKey);
  };
  for (Thread* thread = process().threads; thread != nullptr; thread = thread->next) {
    for (u32 used = thread->arena().last_site; used != 0; used = thread->in_window<abi::UsedSite>(used).previous) {
      abi::Site& site = thread->in_window<abi::Site>(thread->in_window<abi::UsedSite>(used).site);
      forget(site.key);
      for (u32 i = 0; site.table != 0 && i < header_of(*thread, first_slot(site)).slots; i++) {
        forget(thread->in_window<Slot>(first_slot(site) + i * TALLY_SLOT_SIZE).key);
      }
    }
  }
}

}  // namespace tally::runtime
