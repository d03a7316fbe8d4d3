// Who calls whom, from the edges of a normalized profile. It needs no stacks.
#pragma once

#include <vector>

#include "profile/model/profile.h"

namespace tally {

struct CallEdge {
  Frame caller;
  u64 site = 0;
  Frame callee;
  u64 count = 0;
  bool is_tail_call = false;  // a jump or a fall-through to the start of another function
};

// By caller, then site. Calls into code that has no listed function are left out.
std::vector<CallEdge> call_edges(const Profile& profile);

}  // namespace tally
