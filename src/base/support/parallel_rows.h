#pragma once

#include "base/support/parallel.h"

namespace tally {

// parallel_for() for work that covers `rows` table rows in all. With few rows it runs on the calling thread, since
// starting threads would take longer.
inline void parallel_for_rows(size_t rows, size_t count, const std::function<void(size_t)>& body) {
  constexpr size_t kLeastRowsForThreads = 100'000;
  if (rows >= kLeastRowsForThreads) return parallel_for(count, body);
  for (size_t i = 0; i < count; i++) body(i);
}

}  // namespace tally
