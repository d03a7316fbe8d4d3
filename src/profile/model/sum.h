// Sums of many profiles. Their inputs and results are normalized. docs/file-format.md states their laws.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "profile/model/profile.h"

namespace tally {

// Adding each input to one total takes quadratic time if the total keeps growing, and adding them in pairs would need
// them all in memory. So partial sums wait here, and two are added once they are of about the same size, like the
// digits of a binary counter. Memory then stays within a small multiple of the result.
class ProfileSum {
 public:
  // Safe from several threads, which do their adding side by side.
  void add(Profile profile);

  // Empty if nothing was added.
  std::optional<Profile> finish();

 private:
  struct Partial {
    Profile profile;
    size_t rows = 0;
  };

  // Takes out a waiting partial sum of about this size; if there is none, leaves `profile` to wait.
  std::optional<Profile> pair_or_leave(Profile& profile);

  std::mutex mutex_;
  std::vector<Partial> partials_;
};

// Makes a profile what the sum of `weight` copies of it would be. `weight` is positive.
void scale(Profile& profile, u64 weight);

// Process and thread ids differ from run to run, so a sum keeps a tree for every thread of every run. This leaves one
// for each name and program instead. Tasks and interrupts keep their ids, which belong to the firmware.
void sum_threads_by_name(std::vector<Thread>& threads);

// The same for a whole profile, whose processes are summed by name too.
void forget_thread_ids(Profile& profile);

}  // namespace tally
