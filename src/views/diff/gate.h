// The verdict of --fail-above.
//
// A profile's total is not always the true one: code may have run uncounted, or a thread been cut off. So each side is
// a range, and the gate gives a verdict only if it holds wherever in those ranges the truth lies. If the new program
// ran uncounted, its range has no upper end, and it can fail but never pass.
#pragma once

#include <string>
#include <string_view>

#include "base/support/integers.h"

namespace tally::diff {

// A value, and how far from it the truth may be. kMaxCount is any distance.
struct Evidence {
  u64 value = 0;
  u64 may_lack = 0;
  u64 may_exceed = 0;
  std::string doubt;  // the greatest cause of either

  void add_doubt(u64 lacking, u64 in_excess, const std::string& cause);
};

// In the order in which one decides the outcome over another.
enum class Verdict : u8 { passed, none, failed };

// How much a total may grow. It is kept as a decimal fraction, since a binary one would put 0.3% just below 3 in 1,000.
class Gate {
 public:
  // Takes a percentage such as "2", "0.5" or "0.5%".
  explicit Gate(std::string_view percent);

  bool is_passed(u64 before, u64 after) const;
  Verdict judge(const Evidence& before, const Evidence& after) const;
  double percent() const { return static_cast<double>(numerator_) / static_cast<double>(denominator_); }

 private:
  u64 numerator_ = 0;
  u64 denominator_ = 1;
};

}  // namespace tally::diff
