#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <vector>

#include "base/support/integers.h"

namespace tally {

// reserve(), for a vector that may take hundreds of megabytes and is about to be filled. In small pages, the faults of
// that filling take longer than all the work on the data.
template <typename T>
void reserve_in_huge_pages(std::vector<T>& rows, size_t count) {
  constexpr u64 kHugePage = 2 << 20;
  rows.reserve(count);
  const auto start = reinterpret_cast<std::uintptr_t>(rows.data());
  const u64 first = align_up(start, kHugePage);
  const u64 last = align_down(start + count * sizeof(T), kHugePage);
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
}

// `count` rows that are zero.
template <typename T>
std::vector<T> vector_in_huge_pages(size_t count) {
  std::vector<T> rows;
  reserve_in_huge_pages(rows, count);
  rows.resize(count);
  return rows;
}

}  // namespace tally
