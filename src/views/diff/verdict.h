#pragma once

#include <string>
#include <vector>

#include "views/diff/compare.h"

namespace tally::diff {

struct Outcome {
  Verdict verdict = Verdict::passed;
  std::string reason;               // why there is no verdict
  std::vector<Verdict> benchmarks;  // for each of Comparison::benchmarks; one that vanished fails, and a new one passes
};

// With `allow_inexact`, the figures are taken as they stand, and there is always a verdict.
Outcome judge(const Comparison& comparison, const Gate& gate, bool allow_inexact);

}  // namespace tally::diff
