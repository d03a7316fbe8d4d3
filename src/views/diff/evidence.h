// How far the gaps of a profile can move the figures that a gate judges.
#pragma once

#include <string>
#include <vector>

#include "profile/model/profile.h"
#include "views/diff/gate.h"

namespace tally::diff {

struct NamedProfile {
  std::string file;
  Profile profile;
};

// Made from a whole profile, before --focus cuts it down.
class Doubts {
 public:
  Doubts(const NamedProfile& input, const Metric& metric);

  // Whether this module ran uncounted, and every visit to it shows in the stacks or, with no stacks, in the edges. A
  // part of the profile that shows none is then not affected.
  bool is_tracked(const Module& module) const;

  // `meets_uncounted_code` is whether the part that was measured entered a tracked module.
  Evidence of(u64 value, bool meets_uncounted_code) const;
  // The same for a value that comes from stacks, of which `missing` may be in folded or lost frames.
  Evidence of_stacks(u64 value, bool meets_uncounted_code, u64 missing) const;

  // For a value that depends on how a function's own is split among the code inlined in it.
  void add_inlining(Evidence& evidence) const;

  // Whether a part of the profile has a frame in a tracked module, or an edge to one.
  bool meets_uncounted_code(const Profile& part) const;

 private:
  std::string file_;
  Evidence everywhere_;
  Evidence in_uncounted_code_;
  bool has_misplaced_frames_;
  std::vector<std::string> tracked_;  // the identities of those modules
};

// Why the two sides cannot be compared whatever their figures are; empty if they can.
std::vector<std::string> mismatches(const NamedProfile& before, const NamedProfile& after, bool uses_stacks);

}  // namespace tally::diff
