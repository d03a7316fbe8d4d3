// Questions about the stacks of a normalized profile, whose trees are in preorder.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "profile/analysis/stack_exactness.h"
#include "profile/model/call_totals.h"
#include "profile/model/metrics.h"
#include "profile/model/profile.h"
#include "profile/model/tree_walk.h"

namespace tally {

// Fails, with the way out, if the profile has no stacks. `purpose` is what needs them, such as "--focus".
void require_stacks(const Profile& profile, std::string_view purpose);

enum class Sites : u8 { drop, keep };

// All threads as one, for node_values(). Its tree is in preorder.
Thread merged_thread(const Profile& profile, Sites sites = Sites::drop);

// The same for each Thread::program, by name. A flame graph of several programs has those names at its root.
std::vector<Thread> threads_by_program(const Profile& profile, Sites sites = Sites::drop);

// The nodes of merged_thread().
std::vector<StackNode> merged_stacks(const Profile& profile);

// For each node, the sum of `values` at it and below it.
std::vector<u64> inclusive_values(std::span<const StackNode> nodes, std::vector<u64> values);
// The same for instructions.
std::vector<u64> inclusive_weights(std::span<const StackNode> nodes);

// A row for each function or placeholder on any stack, with what folding took from it added back where that is known.
std::vector<CallTotal> stack_totals(const Profile& profile, std::string_view metric);

// All that one function's frames did directly under another's.
struct CallArc {
  Frame caller;
  Frame callee;
  u64 calls = 0;
  u64 inclusive = 0;  // a value counts once, however often the arc is on its stack
  bool is_exact = true;
};

// By caller, then callee. Roots have no arc. Folded calls are counted under their true callers.
std::vector<CallArc> call_arcs(const Profile& profile, std::string_view metric = kInstructions);
std::vector<CallArc> call_arcs(const Profile& profile, std::string_view metric, const StackExactness& exactness);

// The same from edges, for a profile with no stacks. There is no `inclusive`.
std::vector<CallArc> edge_arcs(const Profile& profile);

}  // namespace tally
