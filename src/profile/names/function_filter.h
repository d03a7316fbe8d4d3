// Which functions the globs of --function and --focus mean.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "profile/model/profile.h"

namespace tally {

// A glob matches a function's symbol, name or address; clone marks and a C++ signature may be left out. If no function
// matches so, outer scopes and template arguments may be left out as well, and `push` finds `ns::Stack<int>::push`.
class FunctionFilter {
 public:
  // Each glob is tried on the functions of `modules`.
  FunctionFilter(std::span<const Module> modules, const std::vector<std::string>& globs);

  bool empty() const { return patterns_.empty(); }
  // The first glob that matched nothing, or null.
  const std::string* unmatched() const;
  // Fails if there is one.
  void require_matches() const;

  bool matches(std::string_view symbol, u64 address) const;
  bool matches(const Profile& profile, Frame frame) const;

 private:
  struct Pattern {
    std::string glob;
    bool is_loose = false;
    bool is_matched = false;

    bool matches(std::string_view symbol, u64 address) const;
  };

  std::vector<Pattern> patterns_;
};

}  // namespace tally
