#include "views/report/tree.h"

#include <fmt/core.h>

#include <queue>
#include <tuple>

#include "base/support/error.h"

namespace tally::report {
namespace {

// `rows` has parents before children, and heavier siblings first.
TreeRows in_preorder(const TreeRows& rows) {
  std::vector<u32> sizes(rows.size(), 1);
  for (size_t i = rows.size(); i-- > 0;) {
    if (rows[i].parent != kNoNode) sizes[rows[i].parent] += sizes[i];
  }
  TreeRows ordered(rows.size());
  std::vector<u32> next_child(rows.size());
  u32 next_root = 0;
  for (size_t i = 0; i < rows.size(); i++) {
    u32& next = rows[i].parent == kNoNode ? next_root : next_child[rows[i].parent];
    ordered[next] = rows[i];
    next_child[i] = next + 1;
    next += sizes[i];
  }
  return ordered;
}

}  // namespace

GrownTree grow_tree(const TreeRows& roots, size_t max_rows, u64 max_depth,
                    const std::function<TreeRows(const TreeRow&)>& children_of) {
  const auto is_lighter = [](const TreeRow& a, const TreeRow& b) {
    return std::tie(a.weight, b.depth, b.first) < std::tie(b.weight, a.depth, a.first);
  };
  std::priority_queue frontier(is_lighter, roots);
  TreeRows grown;
  while (!frontier.empty() && grown.size() < max_rows) {
    if (grown.size() == kNoNode) fail("the tree has over 4 billion rows; cut it with --top or --depth");
    const TreeRow& row = grown.emplace_back(frontier.top());
    frontier.pop();
    if (row.depth + 1 == max_depth) continue;
    for (TreeRow& child : children_of(row)) {
      child.parent = grown.size() - 1;
      child.depth = row.depth + 1;
      frontier.push(child);
    }
  }
  return {in_preorder(grown), frontier.size()};
}

// Indentation starts again every so many levels, so that a deep tree's text stays linear.
std::string indented(u32 depth, const std::string& name) {
  constexpr u32 kLevels = 24;
  const u32 hidden = depth / kLevels * kLevels;
  return fmt::format("{}{:{}}{}", hidden == 0 ? "" : fmt::format("[+{}] ", hidden), "", 2 * (depth - hidden), name);
}

}  // namespace tally::report
