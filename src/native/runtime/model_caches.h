// Two forms of one cache with true LRU, for runtime/model.cc.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

template <typename Way>
struct CacheSets {
  Way* all_ways;
  u32 set_mask;
  u32 ways;
  u32 line_bits;

  bool allocate(const abi::CacheGeometry& geometry) {
    set_mask = geometry.sets - 1;
    ways = geometry.ways;
    line_bits = __builtin_ctz(geometry.line);
    all_ways = static_cast<Way*>(allocate_private(size()));
    return all_ways != nullptr;
  }

  void empty() { memset(all_ways, 0, size()); }
  u64 size() const { return (u64{set_mask} + 1) * ways * sizeof(Way); }
  u64 way_size() const { return (u64{set_mask} + 1) << line_bits; }
  Way* ways_of(u64 set) const { return all_ways + (set & set_mask) * ways; }
};

// Each set lists its lines from the most recently used on, which takes the least memory.
struct LastLevelCache : CacheSets<u64> {
  // Makes the line the set's most recently used, and returns whether it was missing.
  bool misses(u64 set, u64 line) const {
    u64* way = ways_of(set);
    u64 displaced = line;
    for (const u64* end = way + ways; way != end; way++) {
      const u64 found = *way;
      *way = displaced;
      if (found == line) return false;
      displaced = found;
    }
    return true;
  }
};

struct TimedWay {
  u64 line;
  u64 last_use;
};

// Most of the model's time goes to hits here, and a search would end at a way that the real processor cannot predict.
// So lines stay in their ways, and a table remembers where each was last seen.
struct FirstLevelCache : CacheSets<TimedWay> {
  static constexpr u32 kHints = 1 << 14;
  // More than any number of ways, so that one sum orders the ways by age and names the oldest.
  static constexpr u64 kTick = 1 << 11;

  u64 clock;
  u16 hints[kHints];

  // False if the line is missing, or if its hint is wrong.
  bool hits_by_hint(u64 line) {
    TimedWay& way = all_ways[hints[line % kHints]];
    if (way.line != line) return false;
    way.last_use = clock += kTick;
    return true;
  }

  bool misses(u64 set, u64 line) {
    TimedWay* first = ways_of(set);
    u64 oldest = ~u64{0};
    u64 way = 0;
    for (; way < ways && first[way].line != line; way++) oldest = least(oldest, first[way].last_use + way);
    const bool is_missing = way == ways;
    TimedWay* chosen = first + (is_missing ? oldest % kTick : way);
    *chosen = {line, clock += kTick};
    hints[line % kHints] = static_cast<u16>(chosen - all_ways);
    return is_missing;
  }
};

// One access that touches several lines is at most one miss.
template <typename Cache>
bool misses_any(Cache& cache, u64 address, u64 size) {
  const u32 bits = cache.line_bits;
  bool has_missed = false;
  for (u64 line = address >> bits, count = (address % (u64{1} << bits) + size - 1) >> bits;; line++) {
    has_missed |= cache.misses(line, line);
    if (count-- == 0) return has_missed;
  }
}

}  // namespace tally::runtime
