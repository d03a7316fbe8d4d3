// A function that stops being inlined seems to come from nowhere, and each of its callers seems to get cheaper. Such a
// function is found here, so that the comparison can give it its inlined code on both sides.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "views/diff/side_source.h"

namespace tally::diff {

// From a name in the debug info to a remark such as "no longer inlined". Only the code of `changed` functions is looked
// at.
std::map<std::string, std::string_view> find_inlining_changes(BothSides<SideSource>& sides,
                                                              const BothSides<std::set<Frame>>& changed);

}  // namespace tally::diff
