// Which functions the globs of --function and --focus mean.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "profile/model/frame_index.h"
#include "profile/model/profile.h"

namespace tally {

// The key of a module's attribute that gives the function at its address a further symbol. Readers add these from the
// binary's symbol table; no file holds them.
constexpr std::string_view kAliasAttribute = "alias";

// A glob matches a function's symbol, name, address or alias. A clone's suffix and a C++ signature may be left out.
// If no function matches that way, outer scopes and template arguments may be left out as well, and `push` finds
// `ns::Stack<int>::push`.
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
  // These also try the aliases.
  bool matches(const Module& module, const Function& function) const;
  bool matches(const Profile& profile, Frame frame) const;

 private:
  struct Pattern {
    std::string glob;
    bool is_loose = false;
    bool is_matched = false;

    bool matches(std::string_view symbol, u64 address) const;
    bool matches(const Module& module, const Function& function) const;
  };

  std::vector<Pattern> patterns_;
};

// Matches each function once, when a frame of it first comes up.
class FrameMatcher {
 public:
  FrameMatcher(const Profile& profile, const FunctionFilter& filter) : profile_(profile), filter_(filter) {}

  bool operator()(Frame frame) {
    const u32 id = frames_.intern(frame);
    if (id == matches_.size()) matches_.push_back(filter_.matches(profile_, frame));
    return matches_[id];
  }

  // Of the functions that came up so far.
  size_t match_count() const { return std::ranges::count(matches_, true); }

 private:
  const Profile& profile_;
  const FunctionFilter& filter_;
  FrameIndex frames_;
  std::vector<bool> matches_;
};

}  // namespace tally
