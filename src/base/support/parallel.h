#pragma once

#include <cstddef>
#include <functional>

namespace tally {

// Runs body(0) to body(count - 1) on all cores, and rethrows an exception from any of them.
void parallel_for(size_t count, const std::function<void(size_t)>& body);

// The number of threads that parallel_for uses: $TALLY_THREADS, or else every core.
size_t thread_count();

}  // namespace tally
