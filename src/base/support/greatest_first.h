#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

namespace tally {

// Sorts by a key, the greatest first. Rows with equal keys keep their order.
template <typename Row, typename Key>
void sort_greatest_first(std::vector<Row>& rows, const Key& key) {
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    const auto comparison = std::invoke(key, rows[a]) <=> std::invoke(key, rows[b]);
    return comparison != 0 ? comparison > 0 : a < b;
  });
  std::vector<Row> sorted;
  sorted.reserve(rows.size());
  for (const size_t index : order) sorted.push_back(std::move(rows[index]));
  rows = std::move(sorted);
}

}  // namespace tally
