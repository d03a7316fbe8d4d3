// What the runs of one module left behind, summed over threads and processes, and still in the copy's own terms.
#pragma once

#include <algorithm>
#include <compare>
#include <memory>
#include <string>
#include <vector>

#include "native/abi/region.h"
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

  // Sorts what was added. Rows whose sum is zero are dropped.
  void settle() {
    const auto fresh = rows_.begin() + static_cast<ptrdiff_t>(settled_);
    const auto by_key = [](const Row& a, const Row& b) { return a.key < b.key; };
    if (!std::is_sorted(fresh, rows_.end(), by_key)) std::sort(fresh, rows_.end(), by_key);
    std::inplace_merge(rows_.begin(), fresh, rows_.end(), by_key);
    settled_ = 0;
    for (size_t i = 0; i < rows_.size();) {
      Row sum = rows_[i];
      // Wraps rather than overflows, since a damaged file can hold anything.
      for (i++; i < rows_.size() && rows_[i].key == sum.key; i++)
        sum.count = static_cast<i64>(static_cast<u64>(sum.count) + rows_[i].count);
      if (sum.count != 0) rows_[settled_++] = sum;
    }
    rows_.resize(settled_);
  }

  const std::vector<Row>& rows() const { return rows_; }

 private:
  std::vector<Row> rows_;
  size_t settled_ = 0;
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
  std::string path;
  std::shared_ptr<const abi::Graph> graph;  // null for code that was not counted
  abi::Instance::Kind kind = abi::Instance::unknown;
  abi::ModuleKey key{};
  u32 flags = 0;
  bool ran_beside_uncounted_code = false;
  Sums<u32> counters;
  Sums<Transfer> transfers;
  // Control that came by no edge, less control that left by none; by original address, or by address in the copy.
  Sums<u32> arrivals;
  Sums<u32> faults_on_entry;  // by function address: calls in which no instruction ran
};

}  // namespace tally::solve
