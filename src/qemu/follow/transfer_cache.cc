#include "qemu/follow/transfer_cache.h"

#include <algorithm>
#include <bit>
#include <span>

namespace tally::guest {
namespace {

// The key is written last, so a reader that finds it also finds the rest.
void publish(Shortcut& slot, const Shortcut& shortcut) {
  slot.counter = shortcut.counter;
  slot.instructions = shortcut.instructions;
  std::atomic_ref(slot.progress).store(shortcut.progress, std::memory_order_release);
}

void publish(Transfer& slot, const Transfer& transfer) {
  Transfer rest = transfer;
  rest.counted = {};
  slot = rest;
  publish(slot.counted, transfer.counted);
}

}  // namespace

const Transfer TransferCache::kEmptyTable;

void TransferCache::insert(uintptr_t table, const Transfer& transfer) {
  u64 i = transfer.counted.progress >> 32;
  while (slots_of(table)[i % size_of(table)].counted.progress != 0) i++;
  publish(slots_of(table)[i % size_of(table)], transfer);
}

void TransferCache::add(const Transfer& transfer) {
  if (transfer.kind == Transfer::Kind::stay && transfer.stack_change == 0 && transfer.lowest_stack == 0) {
    for (Shortcut& slot : shortcuts_) {
      if (slot.progress == 0) return publish(slot, transfer.counted);
    }
  }
  for (Transfer& slot : first_transfers_) {
    if (slot.counted.progress == 0) return publish(slot, transfer);
  }
  const uintptr_t old = table_;
  const auto is_used = [](const Transfer& slot) { return slot.counted.progress != 0; };
  const u64 used = std::ranges::count_if(std::span(slots_of(old), size_of(old)), is_used);
  if (2 * (used + 1) > size_of(old)) {
    // The old table is not freed, since another CPU may be reading it.
    const u64 size = 2 * size_of(old);
    const uintptr_t table = reinterpret_cast<uintptr_t>(new Transfer[size]) + std::countr_zero(size);
    for (const Transfer& known : std::span(slots_of(old), size_of(old))) {
      if (is_used(known)) insert(table, known);
    }
    table_ = table;
  }
  insert(table_, transfer);
}

void TransferCache::clear() {
  table_ = reinterpret_cast<uintptr_t>(&kEmptyTable);
  for (Shortcut& slot : shortcuts_) std::atomic_ref(slot.progress) = 0;
  for (Transfer& slot : first_transfers_) std::atomic_ref(slot.counted.progress) = 0;
}

}  // namespace tally::guest
