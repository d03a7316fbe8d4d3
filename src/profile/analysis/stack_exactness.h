// Which figures from the stacks of a normalized profile are exact.
//
// Folding keeps the instruction totals of functions and of pairs, but not their other metrics, and not the figures of
// single call paths. Frames that were lost may have been any function's, so they make every figure inexact.
// Inlined frames bring estimates of their own; see inlined.h.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "profile/analysis/inlined.h"
#include "profile/model/call_totals.h"
#include "profile/model/profile.h"

namespace tally {

class StackExactness {
 public:
  explicit StackExactness(const Profile& profile);

  bool has_all_frames() const { return !has_lost_frames_; }
  const Estimates& estimates() const { return estimates_; }

  // The inclusive value of `callee` under `caller`, or with a caller of {}, under all its callers.
  bool of_total(Frame caller, Frame callee, std::string_view metric) const;

  // What the stacks and the folded totals have for the function itself.
  bool of_self(Frame function, std::string_view metric) const;

  // Whether the tree shows every call of this function on its true path.
  bool of_paths_to(Frame function) const;

  // For each node of merged_thread(): whether it has all that ran on its path. Its own value may still be an
  // estimate.
  std::vector<bool> of_nodes(std::span<const StackNode> nodes) const;

 private:
  Estimates estimates_;
  bool has_lost_frames_;
  bool has_lost_counts_;  // in the lost frames themselves, and not just below them
  bool has_folded_middles_ = false;
  std::vector<CallTotal> folded_;  // of all threads
};

// Whether the functions' own values are exact, as far as that depends on stacks. It does after --focus and --thread.
bool are_functions_placed(const Profile& profile, std::string_view metric);

// Whether frames may be in the wrong place, so that an inclusive value can be too high as well as too low.
bool has_misplaced_frames(const Profile& profile);

// The value of `metric` at and below the placeholders for which `is_counted` holds. With no misplaced frames, it is the
// most that an inclusive value can lack because of them.
u64 value_under_placeholders(const Profile& profile, std::string_view metric, bool (*is_counted)(Frame));

}  // namespace tally
