// Calls by their site, each with the cost of all that ran below it.
//
// A profile knows how often each site called, and with stacks what one function cost below another, but not what one
// site cost. So where a function calls another from several sites, their exact total is split by their counts.
#pragma once

#include <map>
#include <vector>

#include "profile/model/profile.h"

namespace tally::exports {

struct CallSite {
  u64 address = 0;
  Frame callee;
  u64 calls = 0;
  u64 inclusive = 0;  // 0 without stacks, and for a callee that was on the stack already
};

// By caller. The costs of all calls of a function sum to its inclusive total, unless it is also a root.
std::map<Frame, std::vector<CallSite>> call_sites(const Profile& profile);

}  // namespace tally::exports
