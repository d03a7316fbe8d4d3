// The flame graph, and who calls whom.
#pragma once

#include <string>
#include <vector>

#include "views/html/function_list.h"

namespace tally::html {

// Rows of [function, depth, inclusive, self, calls, is exact] in preorder. A null function stands for folded frames,
// and a string for a program. With `other`, the weights of the stacks with the same names, here and there, follow. Both
// functions append to `left_out` what they drop.
Json flame_data(const Profile& profile, const FunctionList& functions, std::string_view metric, const Profile* other,
                std::vector<std::string>& left_out);

// Rows of [caller, callee, calls, inclusive, is exact]; `inclusive` is null without stacks.
Json arc_data(const Profile& profile, const FunctionList& functions, std::string_view metric,
              std::vector<std::string>& left_out);

}  // namespace tally::html
