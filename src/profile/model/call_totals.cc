#include "profile/model/call_totals.h"

#include <algorithm>
#include <utility>

#include "profile/model/rows.h"

namespace tally {
namespace {

std::pair<Frame, Frame> key_of(const CallTotal& total) { return {total.caller, total.callee}; }

}  // namespace

void CallTotals::add_pair(u32 caller, Frame callee) {
  pairs_.push_back({callee, caller, frames_.intern(callee)});
  functions_.resize(frames_.size());
}

std::vector<CallTotal> CallTotals::functions() const {
  std::vector<CallTotal> totals(functions_.size());
  for (u32 id = 0; id < totals.size(); id++)
    totals[id] = {.callee = frames_[id], .inclusive = functions_[id].inclusive};
  for (const Pair& pair : pairs_) {
    add_to(totals[pair.callee].calls, pair.calls);
    add_to(totals[pair.callee].self, pair.self);
  }
  normalize_call_totals(totals);
  return totals;
}

std::vector<CallTotal> CallTotals::pairs() const {
  std::vector<CallTotal> totals;
  for (const Pair& pair : pairs_) {
    if (pair.caller == kNoCaller) continue;
    totals.push_back({frames_[pair.caller], pair.callee_frame, pair.calls, pair.inclusive, pair.self});
  }
  normalize_call_totals(totals);
  return totals;
}

void normalize_call_totals(std::vector<CallTotal>& totals) {
  const auto less = [](const CallTotal& a, const CallTotal& b) { return key_of(a) < key_of(b); };
  sort_and_fold(totals, less, [](CallTotal& kept, const CallTotal& other) {
    add_to(kept.calls, other.calls);
    add_to(kept.inclusive, other.inclusive);
    add_to(kept.self, other.self);
  });
}

const CallTotal* find_call_total(const std::vector<CallTotal>& totals, Frame caller, Frame callee) {
  const auto found = std::ranges::lower_bound(totals, std::pair(caller, callee), {}, key_of);
  return found != totals.end() && found->caller == caller && found->callee == callee ? &*found : nullptr;
}

}  // namespace tally
