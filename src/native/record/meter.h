// Counters run from a program's start to its end. To stop, start or zero the counting, the recorder takes a snapshot,
// and subtracts:
//
//     counting     ░░░░░░░████████░░░░░░░█████
//     snapshots           a       b      c    now         the result is now - (c - (b - a))
#pragma once

#include <optional>

#include "native/abi/protocol.h"
#include "profile/model/profile.h"

namespace tally::record {

class Meter {
 public:
  explicit Meter(bool is_counting) : is_counting_(is_counting) {}

  bool is_counting() const { return is_counting_; }
  // Whether the step would change anything, and so needs a snapshot.
  bool is_changed_by(abi::Step step) const;

  // `now` is a normalized snapshot of all that has run. A dump zeroes.
  void take(abi::Step step, Profile now);
  Profile read(Profile now) const;

 private:
  bool is_counting_;
  // While counting, what is not to be counted; otherwise what has been. Either may be nothing.
  std::optional<Profile> mark_;
};

}  // namespace tally::record
