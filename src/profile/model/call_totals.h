// Totals of each function, and of each pair of caller and callee, from a walk of calling-context trees.
//
// Recursion is what makes this more than a sum. On the stack main > f > g > f, an instruction of the inner f must count
// once towards the inclusive total of f, not twice. So a function or a pair counts only at its outermost occurrence.
#pragma once

#include <vector>

#include "base/support/id_table.h"
#include "base/support/saturate.h"
#include "profile/model/frame_index.h"
#include "profile/model/profile.h"

namespace tally {

// A function's row has no caller; see FoldedTotal.
using CallTotal = FoldedTotal;

class CallTotals {
 public:
  // Pairs are ten times as many as functions, so a walk that needs none is faster without them.
  explicit CallTotals(bool wants_pairs) : wants_pairs_(wants_pairs) {}

  // The steps of a depth-first walk. `self` is the node's own value of whichever metric is being summed.
  void enter(const StackNode& node, u64 self) {
    const u32 caller = wants_pairs_ && !path_.empty() ? pairs_[path_.back().pair].callee : kNoCaller;
    const u32 id = pair_of(caller, node.frame);
    Pair& pair = pairs_[id];
    add_to(pair.calls, node.calls);
    add_to(pair.self, self);
    pair.times_open++;
    functions_[pair.callee].times_open++;
    path_.push_back({id, self});
  }

  void leave() {
    const auto [id, inclusive] = path_.back();
    path_.pop_back();
    Pair& pair = pairs_[id];
    if (--pair.times_open == 0) add_to(pair.inclusive, inclusive);
    if (--functions_[pair.callee].times_open == 0) add_to(functions_[pair.callee].inclusive, inclusive);
    if (!path_.empty()) add_to(path_.back().inclusive, inclusive);
  }

  // Each is sorted by caller and callee. Roots have no pair.
  std::vector<CallTotal> functions() const;
  std::vector<CallTotal> pairs() const;

 private:
  static constexpr u32 kNoCaller = ~u32{0};

  struct Pair {
    Frame callee_frame;
    u32 caller = 0;  // with `callee`, an index into `functions_`
    u32 callee = 0;
    u64 times_open = 0;
    u64 calls = 0;
    u64 self = 0;
    u64 inclusive = 0;
  };
  struct Function {
    u64 times_open = 0;
    u64 inclusive = 0;
  };
  struct OpenNode {
    u32 pair;
    u64 inclusive;
  };

  u32 pair_of(u32 caller, Frame callee) {
    const auto matches = [&](u32 id) { return pairs_[id].caller == caller && pairs_[id].callee_frame == callee; };
    const u32 id =
        index_.find_or_add(hash_pair(u64{caller} << 32 | callee.module, callee.address), pairs_.size(), matches);
    if (id == pairs_.size()) add_pair(caller, callee);
    return id;
  }
  void add_pair(u32 caller, Frame callee);

  bool wants_pairs_;
  FrameIndex frames_;
  std::vector<Function> functions_;
  IdTable index_;
  std::vector<Pair> pairs_;
  std::vector<OpenNode> path_;
};

// Sorts the rows by caller and callee, and sums those that have the same.
void normalize_call_totals(std::vector<CallTotal>& totals);

// The row of this pair in sorted rows, or null.
const CallTotal* find_call_total(const std::vector<CallTotal>& totals, Frame caller, Frame callee);

}  // namespace tally
