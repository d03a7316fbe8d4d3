// Makes inlined functions functions of their own, with rows and frames, so that no view needs code for them.
//
// Debug info says which inlined function each instruction belongs to, so each function's own value is exact. Stack
// nodes know their call site, so each call goes under the inlined frames that made it. But a node has one value for
// the whole function. If `parse` runs on two call paths and inlines `peek`, nothing says how much `peek` ran on each.
// Its total is then shared out in proportion, and the figures that this can change are marked; see analysis/inlined.h.
#pragma once

#include <string>
#include <vector>

#include "views/source/inline_paths.h"

namespace tally::source {

// The part of the stacks that the caller will choose afterwards. A function that runs both inside and outside it has
// estimated figures there.
struct LaterChoice {
  std::vector<std::string> threads;
  std::vector<std::string> focus;
  bool needs_stacks = true;
};

// A normalized profile with counts for whole functions only, as analysis/regroup.h describes it.
Profile with_inlined_frames(Positions& positions, InlinePaths& paths, const LaterChoice& later = {});

// The same in place. If no inlined function is chosen, the profile stays as it is. Its functions must have their names
// already. Returns advice on the binaries and the debug info that are missing.
std::vector<std::string> add_inlined_frames(Profile& profile, const symbols::SearchOptions& search,
                                            const InlineChoice& choice, const LaterChoice& later = {});

}  // namespace tally::source
