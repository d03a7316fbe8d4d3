// The file that a stand-alone copy leaves: its counters as they were, and the graphs that explain them.
#pragma once

#include <memory>
#include <string>

#include "native/solve/region_view.h"
#include "profile/model/profile.h"

namespace tally::solve {

// The graph that a stand-alone module stored in the region; null if it had no room to.
std::shared_ptr<const abi::Graph> unpack_graph(const RegionView& region, const abi::Instance& instance);

bool is_raw_profile(Bytes bytes);

// `bytes` are aligned for 64-bit words. The result is normalized.
Profile read_raw_profile(Bytes bytes, const std::string& name);

}  // namespace tally::solve
