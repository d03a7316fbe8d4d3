#pragma once

#include <cstddef>
#include <vector>

#include "base/support/integers.h"

namespace tally {

constexpr u64 hash_pair(u64 a, u64 b) {
  constexpr u64 kGoldenRatio = 0x9e3779b97f4a7c15;
  const u64 mixed = (a * kGoldenRatio + b) * kGoldenRatio;
  return (mixed ^ mixed >> 32) * kGoldenRatio >> 32;
}

// A flat hash index over rows that the caller keeps in a vector. It holds only their ids, so it costs no allocation
// for a row. `matches(id)` says whether that row has the key that was hashed.
class IdTable {
 public:
  static constexpr u32 kAbsent = ~u32{0};

  template <typename Matches>
  u32 find(u64 hash, Matches matches) const {
    return slots_[probe(static_cast<u32>(hash), matches)].id;
  }

  // The id of the row with this key; if there is none, `new_id` from now on.
  template <typename Matches>
  u32 find_or_add(u64 hash, u32 new_id, Matches matches) {
    Slot& slot = slots_[probe(static_cast<u32>(hash), matches)];
    if (slot.id != kAbsent) return slot.id;
    slot = {new_id, static_cast<u32>(hash)};
    if (++used_ > slots_.size() / 2) grow();
    return new_id;
  }

 private:
  struct Slot {
    u32 id = kAbsent;
    u32 hash = 0;
  };

  template <typename Matches>
  size_t probe(u32 hash, Matches matches) const {
    const size_t mask = slots_.size() - 1;
    size_t at = hash & mask;
    while (slots_[at].id != kAbsent && (slots_[at].hash != hash || !matches(slots_[at].id))) at = (at + 1) & mask;
    return at;
  }

  void grow() {
    std::vector<Slot> old(slots_.size() * 2);
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.id != kAbsent) slots_[probe(slot.hash, [](u32) { return false; })] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t used_ = 0;
};

}  // namespace tally
