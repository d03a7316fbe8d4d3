// Shares all that one side ran out among the project's own source lines.
//
// A loop that was made longer runs mostly in the standard library's iterators, and a copy that was added runs in
// memcpy. The reviewer needs the line that the change touched. So library code counts on the nearest line of the
// project above it: the one that inlined it, or with stacks, the one that called it. Each instruction counts once.
#pragma once

#include <string>
#include <vector>

#include "views/diff/side_source.h"

namespace tally::diff {

struct LineCost {
  u64 instructions = 0;
  u64 value = 0;  // in the chosen metric

  bool operator==(const LineCost&) const = default;
};

struct LineCharge {
  LineCost cost;
  Frame instruction;              // one that counts here
  bool is_in_own_module = false;  // see SideSource::own_modules()
  u64 columns = 0;                // a bit for each column, modulo 64, at which an instruction of the line starts
};

enum class LibraryCode : u8 {
  on_own_lines,
  where_inlined,
  where_inlined_or_called,
};

// Whether the stacks have every call with its site, as the last of those needs.
bool has_all_call_sites(const Profile& profile);

// By the line ids of the side's positions.
std::vector<LineCharge> charge_lines(SideSource& side, const std::string& metric, LibraryCode library_code);

}  // namespace tally::diff
