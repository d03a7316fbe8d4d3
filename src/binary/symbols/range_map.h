#pragma once

#include <algorithm>
#include <iterator>
#include <map>

#include "base/support/integers.h"

namespace tally::symbols {

// Values over disjoint ranges of addresses. A range that is painted later covers those under it.
template <typename Value>
class RangeMap {
 public:
  struct Range {
    u64 end;
    Value value;
  };

  void paint(u64 start, u64 end, const Value& value) {
    if (start >= end) return;
    // Line tables come in order, which needs no search.
    if (!ranges_.empty() && ranges_.rbegin()->second.end > start) {
      split_at(start);
      split_at(end);
      ranges_.erase(ranges_.lower_bound(start), ranges_.lower_bound(end));
    }
    ranges_.emplace_hint(ranges_.end(), start, Range{end, value});
  }

  const Value* find(u64 address) const {
    const auto range = first_ending_after(address);
    return range != ranges_.end() && range->first <= address ? &range->second.value : nullptr;
  }

  // Calls visit(start, end, value) for the ranges, cut to [start, end).
  template <typename Visit>
  void for_each_within(u64 start, u64 end, const Visit& visit) const {
    for (auto range = first_ending_after(start); range != ranges_.end() && range->first < end; ++range) {
      visit(std::max(start, range->first), std::min(end, range->second.end), range->second.value);
    }
  }

  auto begin() const { return ranges_.begin(); }
  auto end() const { return ranges_.end(); }

 private:
  auto first_ending_after(u64 address) const {
    const auto after = ranges_.upper_bound(address);
    return after != ranges_.begin() && std::prev(after)->second.end > address ? std::prev(after) : after;
  }

  void split_at(u64 address) {
    const auto range = first_ending_after(address);
    if (range == ranges_.end() || range->first >= address) return;
    ranges_.emplace_hint(std::next(range), address, range->second);
    ranges_.at(range->first).end = address;
  }

  std::map<u64, Range> ranges_;
};

}  // namespace tally::symbols
