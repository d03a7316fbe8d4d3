#include "views/diff/verdict.h"

#include <algorithm>

namespace tally::diff {

Outcome judge(const Comparison& comparison, const Gate& gate, bool allow_inexact) {
  Outcome outcome;
  const bool is_mismatched = !allow_inexact && !comparison.mismatches.empty();
  if (is_mismatched) outcome = {Verdict::none, comparison.mismatches.front()};
  const auto decide = [&](Verdict verdict) {
    if (!is_mismatched) outcome.verdict = std::max(outcome.verdict, verdict);
    return is_mismatched ? Verdict::none : verdict;
  };
  const auto judge_pair = [&](const Evidence& before, const Evidence& after) {
    const bool seems_passed = gate.is_passed(before.value, after.value);
    if (allow_inexact) return decide(seems_passed ? Verdict::passed : Verdict::failed);
    const Verdict verdict = gate.judge(before, after);
    // A pass is in doubt if the new side may lack counts, and a failure if the old side may.
    const bool blames_new = seems_passed ? after.may_lack >= before.may_exceed : after.may_exceed > before.may_lack;
    if (verdict == Verdict::none && outcome.reason.empty()) outcome.reason = blames_new ? after.doubt : before.doubt;
    return decide(verdict);
  };
  if (!comparison.request.wants_benchmarks()) judge_pair(comparison.before.gated, comparison.after.gated);
  for (const auto& [name, before, after] : comparison.benchmarks) {
    outcome.benchmarks.push_back(before && after ? judge_pair(before->cost, after->cost)
                                                 : decide(after ? Verdict::passed : Verdict::failed));
  }
  return outcome;
}

}  // namespace tally::diff
