// The flame graph, and who calls whom.
#pragma once

#include <string>
#include <vector>

#include "views/html/function_list.h"

namespace tally::html {

// Rows of [function, depth, inclusive, self, calls] in preorder; a null function stands for folded frames. With
// `other`, the weights of the stacks with the same names, here and there, follow. Both functions append to `left_out`
// what they drop.
Json flame_data(const Profile& profile, const FunctionList& functions, const Profile* other,
                std::vector<std::string>& left_out);

// Rows of [caller, callee, calls, inclusive]; the last is null without stacks.
Json arc_data(const Profile& profile, const FunctionList& functions, std::vector<std::string>& left_out);

}  // namespace tally::html
