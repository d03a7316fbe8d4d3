// Counts stop at the largest 64-bit value rather than wrap. Sums that do so stay commutative and associative.
#pragma once

#include "base/support/integers.h"

namespace tally {

constexpr u64 kMaxCount = ~u64{0};

constexpr u64 saturating_sum(u64 a, u64 b) { return a + b < a ? kMaxCount : a + b; }

constexpr void add_to(u64& total, u64 value) { total = saturating_sum(total, value); }

constexpr u64 saturating_difference(u64 a, u64 b) { return a > b ? a - b : 0; }

constexpr void take_from(u64& total, u64 value) { total = saturating_difference(total, value); }

constexpr u64 saturating_product(u64 a, u64 b) {
  u64 product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kMaxCount : product;
}

}  // namespace tally
