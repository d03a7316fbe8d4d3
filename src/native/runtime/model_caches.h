// Two forms of one cache with true LRU, for runtime/model.cc.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

struct CacheShape {
  u32 set_mask;
  u32 ways;
  u32 line_bits;

  explicit CacheShape(const abi::CacheGeometry& geometry)
      : set_mask(geometry.sets - 1), ways(geometry.ways), line_bits(__builtin_ctz(geometry.line)) {}

  u32 lines() const { return (set_mask + 1) * ways; }
  u32 first_way_of(u64 line) const { return (line & set_mask) * ways; }

  // One access that touches several lines is at most one miss.
  template <typename MissesLine>
  [[gnu::always_inline]] bool misses_any(u64 address, u64 size, const MissesLine& misses) const {
    bool has_missed = false;
    for (u64 line = address >> line_bits, count = (address % (u64{1} << line_bits) + size - 1) >> line_bits;; line++) {
      has_missed |= misses(line);
      if (count-- == 0) return has_missed;
    }
  }
};

// Each set lists its lines from the most recently used on, which takes the least memory.
struct LastLevel : CacheShape {
  using CacheShape::CacheShape;

  u64* all_ways = nullptr;

  u64 size() const { return lines() * sizeof(u64); }
  void prefetch(u64 address) const { __builtin_prefetch(all_ways + first_way_of(address >> line_bits)); }

  // Makes the line the set's most recently used, and returns whether it was missing.
  bool misses(u64 line) const {
    u64* way = all_ways + first_way_of(line);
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

// Works on an abi::FirstLevelCache, which lies in the thread's window of the moment.
struct FirstLevel : CacheShape {
  using CacheShape::CacheShape;
  using Cache = abi::FirstLevelCache;

  void empty(Cache& cache) const {
    for (u32 way = 0; way < lines(); way++) {
      cache.entries[cache.entry_of_way[way]] = {};
      cache.entry_of_way[way] = Cache::kMaxLines + way;
    }
  }

  void copy(const Cache& from, Cache& to) const {
    empty(to);
    for (u32 way = 0; way < lines(); way++) {
      const u16 entry = to.entry_of_way[way] = from.entry_of_way[way];
      to.entries[entry] = from.entries[entry];
    }
  }

  // Brings the line to its home, and returns whether it was missing.
  [[gnu::always_inline]] bool misses(Cache& cache, u64 line, u64 tag, u64 now) const {
    const u16 home = line % Cache::kMaxLines;
    bool is_missing = false;
    if (cache.entries[home].tag != tag) {
      const u32 first = first_way_of(line);
      if (cache.entries[home].tag != 0) move_to_spare(cache, first, home);
      u16& entry = cache.entry_of_way[way_for(cache, first, tag)];
      is_missing = cache.entries[entry].tag != tag;
      cache.entries[entry] = {};
      entry = home;
    }
    cache.entries[home] = {tag, now};
    return is_missing;
  }

 private:
  static void move_to_spare(Cache& cache, u32 way, u16 home) {
    while (cache.entry_of_way[way] != home) way++;
    cache.entry_of_way[way] = Cache::kMaxLines + way;
    cache.entries[Cache::kMaxLines + way] = cache.entries[home];
  }

  // The way that holds the line, or else the least recently used one.
  [[gnu::always_inline]] u32 way_for(const Cache& cache, u32 first, u64 tag) const {
    u32 oldest = first;
    u64 oldest_use = ~u64{0};
    for (u32 way = first; way < first + ways; way++) {
      const Cache::Entry& entry = cache.entries[cache.entry_of_way[way]];
      if (entry.tag == tag) return way;
      // The real processor cannot predict this, so it must not be a branch.
      oldest += (way - oldest) & -u32{entry.last_use < oldest_use};
      oldest_use = least(oldest_use, entry.last_use);
    }
    return oldest;
  }
};

}  // namespace tally::runtime
