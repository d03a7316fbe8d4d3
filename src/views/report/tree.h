// Tables that are trees. They grow heaviest node first, so the rows that a cut tree keeps always hang together, and the
// rest are never made.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "profile/model/profile.h"

namespace tally::report {

struct TreeRow {
  Frame frame;
  u64 weight = 0;
  u32 first = 0;  // with `last`, where the row's maker finds its values and its children
  u32 last = 0;
  u32 parent = kNoNode;
  u32 depth = 0;
};

using TreeRows = std::vector<TreeRow>;

struct GrownTree {
  TreeRows rows;        // in preorder, with heavier siblings first
  size_t left_out = 0;  // not counting the children of those
};

// A `max_depth` of 0 is no limit.
GrownTree grow_tree(const TreeRows& roots, size_t max_rows, u64 max_depth,
                    const std::function<TreeRows(const TreeRow&)>& children_of);

std::string indented(u32 depth, const std::string& name);

}  // namespace tally::report
