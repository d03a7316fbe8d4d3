#pragma once

#include <span>
#include <string>
#include <vector>

#include "views/annotate/listing.h"

namespace tally::annotate {

// The columns of a text table for Listing::metrics. Each cell starts with a space.
class MetricColumns {
 public:
  explicit MetricColumns(const Listing& listing);

  std::string headings() const;
  // A zero is left blank, so that the few rows with misses stand out. So is every cell if `values` is empty.
  std::string cells(std::span<const u64> values) const;

  // The share of the function's total in the chosen metric, which is `instructions` unless that has a column here.
  std::string share(u64 instructions, std::span<const u64> values) const;

 private:
  const Listing& listing_;
  std::vector<size_t> widths_;
};

}  // namespace tally::annotate
