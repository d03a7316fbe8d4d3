// Tables whose rows have a key. Recorders hand over rows that are nearly in order, and a sum is two ordered runs, so
// the sort here is a merge sort that skips what is already in place.
#pragma once

#include <algorithm>
#include <iterator>
#include <vector>

namespace tally {

template <typename Iterator, typename Less, typename Buffer>
void merge_runs(Iterator first, Iterator middle, Iterator last, Less less, Buffer& buffer) {
  if (first == middle || middle == last || !less(*middle, middle[-1])) return;
  first = std::upper_bound(first, middle, *middle, less);
  buffer.assign(std::make_move_iterator(first), std::make_move_iterator(middle));
  for (auto left = buffer.begin(); left != buffer.end();) {
    *first++ = std::move(middle != last && less(*middle, *left) ? *middle++ : *left++);
  }
}

template <typename Iterator, typename Less, typename Buffer>
void merge_sort(Iterator first, Iterator last, Less less, Buffer& buffer) {
  if (last - first <= 16) return std::sort(first, last, less);
  const Iterator middle = first + (last - first) / 2;
  merge_sort(first, middle, less, buffer);
  merge_sort(middle, last, less, buffer);
  merge_runs(first, middle, last, less, buffer);
}

// Sorts the rows, and calls absorb(kept, other) to make one row of those with equal keys.
template <typename Row, typename Less, typename Absorb>
void sort_and_fold(std::vector<Row>& rows, Less less, Absorb absorb) {
  const auto is_out_of_place = [&](const Row& a, const Row& b) { return !less(a, b); };
  auto rest = std::adjacent_find(rows.begin(), rows.end(), is_out_of_place);
  if (rest == rows.end()) return;
  ++rest;
  std::vector<Row> buffer;
  if (!std::is_sorted(rest, rows.end(), less)) merge_sort(rest, rows.end(), less, buffer);
  merge_runs(rows.begin(), rest, rows.end(), less, buffer);

  auto kept = rows.begin();
  for (auto row = kept + 1; row != rows.end(); ++row) {
    if (!less(*kept, *row)) {
      absorb(*kept, *row);
    } else if (++kept != row) {
      *kept = std::move(*row);
    }
  }
  rows.erase(kept + 1, rows.end());
}

template <typename Row>
void sort_as_set(std::vector<Row>& rows) {
  sort_and_fold(rows, std::less<>(), [](Row&, Row&) {});
}

template <typename Row>
void move_rows(std::vector<Row>& into, std::vector<Row>& from) {
  into.insert(into.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  from = std::vector<Row>();
}

}  // namespace tally
