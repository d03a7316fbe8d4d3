// Bounds the size of calling-context trees, for every recorder.
//
// Two limits apply. A stack that is too deep keeps its outer half and its innermost frames, and a tree with too many
// nodes keeps its heaviest paths:
//
//   main > a > b > c > d > e    becomes    main > a > [folded] > e
//   main > light > lighter      becomes    main > [folded]
//
// What that takes from each function, and from each pair of caller and callee, goes to Thread::folded. Their calls and
// their own and inclusive instructions therefore stay exact. Values of other metrics move with their nodes.
#pragma once

#include <vector>

#include "profile/model/profile.h"

namespace tally {

struct StackLimits {
  // At least 3. A deeper stack keeps a quarter to a half of this many innermost frames.
  u64 max_depth = ~u64{0};
  // For all threads together. Roots, and the frames that are open at the end, stay even if they pass the limit.
  u64 max_nodes = ~u64{0};
};

// The trees need only have each parent before its children, and may be folded already. They need normalize()
// afterwards. Where threads are too many for the limit, those with one name are summed. Returns the gaps that say what
// was done.
[[nodiscard]] std::vector<Gap> fold_stacks(std::vector<Thread>& threads, StackLimits limits);

// The same for a profile and each of its region parts.
void fold_stacks(Profile& profile, StackLimits limits);

}  // namespace tally
