// What a profile holds once inlined functions have been made functions of their own; see views/source/inlines.h.
// These facts are attributes of its modules. Readers add them, and no file holds them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "profile/model/profile.h"

namespace tally {

// Marks a function that ran only inlined, and whose address is therefore made up. The value is its source file.
constexpr std::string_view kInlinedAttribute = "inlined";

// Null for a function that has code of its own, and for a placeholder.
const Attribute* find_inlined(const Profile& profile, Frame function);

inline bool is_only_inlined(const Profile& profile, Frame function) {
  return find_inlined(profile, function) != nullptr;
}

// A figure of a function that can be an estimate, because stacks count whole functions.
enum class Estimate : u8 {
  self,
  inclusive,
  arcs,            // the inclusive value under each caller
  callees,         // which of its calls are its own, and which those of code inlined in it
  path_self,       // on one call path
  path_inclusive,  // on one call path
};

// The module needs normalize() afterwards.
void mark_estimate(Module& module, u64 function, Estimate figure, std::string_view metric);

// The estimates of a normalized profile.
class Estimates {
 public:
  explicit Estimates(const Profile& profile);

  bool empty() const { return marks_.empty(); }
  // With no metric, in any.
  bool has(Frame function, Estimate figure, std::string_view metric = "") const;

 private:
  struct Mark {
    Frame function;
    Estimate figure;
    std::string metric;
  };

  std::vector<Mark> marks_;  // by function
};

}  // namespace tally
