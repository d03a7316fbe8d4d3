// What keeps the page quick to open. It names whatever these leave out.
#pragma once

#include <algorithm>
#include <cstddef>

namespace tally::html {

constexpr size_t kMaxFunctions = 40'000;
constexpr size_t kMaxNameLength = 400;
constexpr size_t kMaxTableRows = 2'000;  // of threads, processes, regions and system calls
constexpr size_t kMaxRowsOfOneFunction = 50'000;
constexpr size_t kDefaultCodeBytes = 6 << 20;  // for the whole run, and as much again for all regions together
constexpr size_t kMaxBottomUpDepth = 32;
constexpr size_t kMaxTracks = 200;
constexpr size_t kMaxTimelineDepth = 100;
constexpr size_t kMaxTimelineSlices = 150'000;

// How many threads can be chosen on the page, and likewise processes and regions.
constexpr size_t max_parts_of_a_kind(size_t metrics) { return std::clamp<size_t>(600 / metrics, 30, 200); }

// The rows that one metric may have in one part.
struct RowLimits {
  size_t functions = kMaxFunctions;
  size_t arcs = 150'000;
  size_t stacks = 20'000;

  // The limits for each of `count` pairs of a metric and a part, which share one budget.
  static constexpr RowLimits shared_by(size_t count) {
    const RowLimits most;
    return {std::clamp<size_t>(200'000 / count, 100, most.functions),
            std::clamp<size_t>(400'000 / count, 200, most.arcs), std::clamp<size_t>(40'000 / count, 100, most.stacks)};
  }
};

}  // namespace tally::html
