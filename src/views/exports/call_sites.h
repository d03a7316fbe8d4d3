// Calls by their site, each with the cost of all that ran below it, as the callgrind format needs them.
//
// Its readers take a function's inclusive cost to be the sum of the calls into it. For that to equal tally's figure, a
// recursive call costs nothing, and whatever no listed call accounts for comes from a made-up caller. A signal handler
// that `main` also calls once has one call from `main`, and the rest of its cost from there.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "profile/model/profile.h"

namespace tally::exports {

// The made-up caller, which stands for the starts of stacks and for callers that the export leaves out.
constexpr Frame kOutside{kNoModule, ~u64{0}};

struct CallSite {
  u64 address = 0;
  Frame callee;
  u64 calls = 0;
  std::vector<u64> inclusive;  // for each metric; 0 without stacks
};

// By caller, for the callers that are wanted.
std::map<Frame, std::vector<CallSite>> call_sites(const Profile& profile, const std::vector<std::string>& metrics,
                                                  const std::function<bool(Frame)>& is_wanted);

}  // namespace tally::exports
