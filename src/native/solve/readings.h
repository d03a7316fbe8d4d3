// What threads have left in their windows, summed, and still in the terms of the copy: counters, not counts.
#pragma once

#include <algorithm>
#include <compare>
#include <map>
#include <string>
#include <vector>

#include "native/abi/graph.h"
#include "profile/model/profile.h"

namespace tally::solve {

// Sums by key, in a sorted vector. Adding a sorted run costs one merge.
template <typename Key>
class Sums {
 public:
  struct Row {
    Key key;
    i64 count;
  };

  void add(const Key& key, i64 count) { rows_.push_back({key, count}); }

  // Sorts what was added, and sums the rows of each key. Rows whose sum is zero are dropped.
  void combine() {
    if (sorted_ == rows_.size()) return;
    const auto fresh = rows_.begin() + static_cast<ptrdiff_t>(sorted_);
    const auto by_key = [](const Row& a, const Row& b) { return a.key < b.key; };
    if (!std::is_sorted(fresh, rows_.end(), by_key)) std::sort(fresh, rows_.end(), by_key);
    std::inplace_merge(rows_.begin(), fresh, rows_.end(), by_key);
    sorted_ = 0;
    for (size_t i = 0; i < rows_.size();) {
      Row sum = rows_[i];
      // Wraps rather than overflows, since a damaged file can hold anything.
      for (i++; i < rows_.size() && rows_[i].key == sum.key; i++)
        sum.count = static_cast<i64>(static_cast<u64>(sum.count) + rows_[i].count);
      if (sum.count != 0) rows_[sorted_++] = sum;
    }
    rows_.resize(sorted_);
  }

  void add(const Sums& other) {
    if (other.rows_.empty()) return;
    rows_.insert(rows_.end(), other.rows_.begin(), other.rows_.end());
    combine();
  }

  const std::vector<Row>& rows() const { return rows_; }

 private:
  std::vector<Row> rows_;
  size_t sorted_ = 0;
};

// What a site sent where.
struct Transfer {
  u32 block = 0;
  ModuleId to_module = kNoModule;  // for an address where there was no code
  u64 to = 0;
  abi::SiteKind kind = abi::SiteKind::call;

  auto operator<=>(const Transfer&) const = default;
};

struct ModuleReadings {
  Sums<u32> counters;
  Sums<Transfer> transfers;
  // Control that came by no edge, less control that left by none; by original address, or by address in the copy.
  Sums<u32> arrivals;
  Sums<u32> faults_on_entry;  // by function address: calls in which no instruction ran
  std::vector<Series> series;
  std::vector<Function> sampled_functions;  // of code that is not counted
  bool ran_beside_uncounted_code = false;

  bool is_empty() const { return counters.rows().empty() && transfers.rows().empty() && arrivals.rows().empty(); }
};

class Gaps {
 public:
  void add(GapKind kind, std::string detail, u64 count = 1, ModuleId module = kNoModule, u64 address = 0);
  void add(const Gaps& other);
  // The sum of their counts.
  u64 count(GapKind kind) const;
  std::vector<Gap> list() const;

 private:
  std::map<Gap, u64> counts_;
};

struct Readings {
  ModuleReadings& of(ModuleId module);
  // The sum of all counters, which grows as long as a thread runs.
  u64 activity() const;
  // Needed after adding rows.
  void combine();
  void add(const Readings& other);

  std::vector<ModuleReadings> modules;  // by ModuleId
  Gaps gaps;
  bool met_uncounted_code = false;
};

}  // namespace tally::solve
