#pragma once

#include <string>
#include <string_view>

#include "base/support/integers.h"

namespace tally::diff {

// How much a total may grow. It is kept as a decimal fraction, since a binary one would put 0.3% just below 3 in 1,000.
class Gate {
 public:
  // Takes a percentage such as "2", "0.5" or "0.5%".
  explicit Gate(std::string_view percent);

  bool is_passed(u64 before, u64 after) const;
  double percent() const { return static_cast<double>(numerator_) / static_cast<double>(denominator_); }

 private:
  u64 numerator_ = 0;
  u64 denominator_ = 1;
};

}  // namespace tally::diff
