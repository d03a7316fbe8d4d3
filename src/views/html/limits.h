// What keeps the page quick to open. It names whatever these leave out.
#pragma once

#include <cstddef>

namespace tally::html {

constexpr size_t kMaxFunctions = 40'000;
constexpr size_t kMaxNameLength = 400;
constexpr size_t kMaxArcs = 100'000;
constexpr size_t kMaxFlameNodes = 50'000;
constexpr size_t kMaxThreads = 100;
constexpr size_t kMaxRowsOfOneFunction = 50'000;
constexpr size_t kDefaultCodeBytes = 6 << 20;

}  // namespace tally::html
