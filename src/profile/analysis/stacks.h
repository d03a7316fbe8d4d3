// Questions about the stacks of a normalized profile, whose trees are in preorder. Nothing here recurses.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "profile/model/profile.h"
#include "profile/model/tree_walk.h"
#include "profile/names/function_filter.h"

namespace tally {

// Fails, with the way out, if the profile has no stacks. `purpose` is what needs them, such as "--focus".
void require_stacks(const Profile& profile, std::string_view purpose);

// The trees of all threads as one, in preorder and without call sites.
std::vector<StackNode> merged_stacks(const Profile& profile);

// For each node, the instructions run in it and below it.
std::vector<u64> inclusive_weights(std::span<const StackNode> nodes);

// All that one function's frames did directly under another's. After a tail call, the caller is the frame that stayed.
struct CallArc {
  Frame caller;
  Frame callee;
  u64 calls = 0;
  u64 inclusive = 0;  // an instruction counts once, however often the arc is on its stack
};

// By caller, then callee. Roots have no arc.
std::vector<CallArc> call_arcs(const Profile& profile);

// The same from edges, for a profile with no stacks: there is no `inclusive`, and a tail call's caller is the jumper.
std::vector<CallArc> edge_arcs(const Profile& profile);

// Keeps only the stacks under functions that match; the outermost of those become the roots. Flat counts do
// not change, so use stack_function_totals() afterwards. Returns false if no frame matched.
bool focus_stacks(Profile& profile, const FunctionFilter& filter);

}  // namespace tally
