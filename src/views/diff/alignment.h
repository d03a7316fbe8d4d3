// Pairs the lines of two versions of a text, in order.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/support/integers.h"

namespace tally::diff {

constexpr u32 kUnpaired = ~u32{0};

// For each of `before`, the index of its partner in `after`, or kUnpaired. Equal lines are paired first. Between those,
// lines are paired so as to give the greatest sum of `likeness`, which is 0 for two that may not be paired. A single
// line that was replaced by a single line is always paired with it.
std::vector<u32> align(std::span<const std::string> before, std::span<const std::string> after,
                       const std::function<double(u32, u32)>& likeness);

// A sorted multiset of hashes.
using Features = std::vector<u64>;

// Each word or sign of source code, and each two that follow one another. `own_name` is left out.
Features features_of_code(std::string_view code, std::string_view own_name = "");

// From 0 to 1: the share of the features that both have.
double likeness_of(const Features& a, const Features& b);

}  // namespace tally::diff
