// Viewers such as pprof and speedscope know a function only by its name, and sum all that share one. But two `static`
// functions may both be `work`, and two stripped programs may both have a `0x1139`. This gives each its own name: the
// program's own, or else the busiest, keeps `work`. The other becomes `work (0x1170 in app)`, or `work (libb.so)`.
#pragma once

#include <map>
#include <string>

#include "profile/model/profile.h"

namespace tally {

class DistinctNames {
 public:
  enum class Among : u8 {
    all_functions,
    // For formats that always show a function under its callers. Named functions of different modules, such as the
    // `main` of two programs, keep their name unless one function calls both.
    stacks,
  };

  DistinctNames(const Profile& profile, Among among);

  // `frame` is a listed function, a placeholder, or any frame of the profile's stacks or timeline.
  const std::string& operator[](Frame frame) const { return names_.at(frame); }

 private:
  std::map<Frame, std::string> names_;
};

}  // namespace tally
