#include "views/diff/gate.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/saturate.h"

namespace tally::diff {

void Evidence::add_doubt(u64 lacking, u64 in_excess, const std::string& cause) {
  if (std::max(lacking, in_excess) > std::max(may_lack, may_exceed)) doubt = cause;
  add_to(may_lack, lacking);
  add_to(may_exceed, in_excess);
}

Gate::Gate(std::string_view percent) {
  constexpr size_t kMaxDigits = 16;
  std::string digits(percent.substr(0, percent.size() - (percent.ends_with('%') ? 1 : 0)));
  const size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1);
  if (digits.empty() || digits.size() > kMaxDigits || digits.find_first_not_of("0123456789") != std::string::npos) {
    fail("--fail-above takes a percentage such as 2 or 0.5, of at most {} digits, not '{}'", kMaxDigits, percent);
  }
  numerator_ = std::stoull(digits);
  for (size_t i = point; i < digits.size(); i++) denominator_ *= 10;
}

bool Gate::is_passed(u64 before, u64 after) const {
  using Wide = unsigned __int128;
  return after <= before || Wide{after - before} * 100 * denominator_ <= Wide{before} * numerator_;
}

Verdict Gate::judge(const Evidence& before, const Evidence& after) const {
  const auto least = [](const Evidence& side) { return saturating_difference(side.value, side.may_exceed); };
  const auto most = [](const Evidence& side) { return saturating_sum(side.value, side.may_lack); };
  if (after.may_lack != kMaxCount && is_passed(least(before), most(after))) return Verdict::passed;
  return is_passed(most(before), least(after)) ? Verdict::none : Verdict::failed;
}

}  // namespace tally::diff
