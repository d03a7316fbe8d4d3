// Keeping exactly the last K frames of every stack would give each node of a long chain a path of K new nodes.
// Instead the depths below the outer part are cut into bands, and a stack keeps its frames from the start of the band
// before its own. Each node then lies on only two paths: one from its own band's start, and one from the band before.
#include "profile/model/fold.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

namespace tally {
namespace {

// A tree that grows by need, with no two equal siblings.
class Tree {
 public:
  u32 child(u32 parent, Frame frame) {
    const auto [place, added] = index_.try_emplace({parent, frame}, static_cast<u32>(nodes.size()));
    if (added) nodes.push_back({frame, parent});
    return place->second;
  }

  std::vector<StackNode> nodes;

 private:
  using Key = std::pair<u32, Frame>;
  struct Hash {
    size_t operator()(const Key& key) const {
      return (u64{key.first} << 16 ^ key.second.module) * 0x9e3779b97f4a7c15 + key.second.address;
    }
  };
  std::unordered_map<Key, u32, Hash> index_;
};

// The places in the new tree that stand for one old node.
struct Images {
  u32 whole = kNoNode;  // with all its callers, while it is within the limit
  u32 outer = kNoNode;  // its last caller in the outer part
  u32 near = kNoNode;   // with the frames of its own band
  u32 far = kNoNode;    // with those of the band before as well
};

std::vector<u32> depths_of(const std::vector<StackNode>& nodes) {
  std::vector<u32> depths(nodes.size());
  for (size_t i = 0; i < nodes.size(); i++) depths[i] = nodes[i].parent == kNoNode ? 1 : depths[nodes[i].parent] + 1;
  return depths;
}

// Moves the nodes marked in `used`, and their callers, into `thread`.
void keep_used(const std::vector<StackNode>& nodes, std::vector<bool> used, Thread& thread) {
  for (size_t i = nodes.size(); i-- > 0;) {
    if (used[i] && nodes[i].parent != kNoNode) used[nodes[i].parent] = true;
  }
  std::vector<u32> renumbered(nodes.size(), kNoNode);
  thread.stacks.clear();
  for (size_t i = 0; i < nodes.size(); i++) {
    if (!used[i]) continue;
    renumbered[i] = static_cast<u32>(thread.stacks.size());
    StackNode& node = thread.stacks.emplace_back(nodes[i]);
    if (node.parent != kNoNode) node.parent = renumbered[node.parent];
  }
  if (thread.open_node != kNoNode) thread.open_node = renumbered[thread.open_node];
}

}  // namespace

u64 fold_to_depth(Thread& thread, u64 max_depth) {
  max_depth = std::max<u64>(max_depth, 3);
  if (thread.stacks.size() <= max_depth) return 0;
  const std::vector<u32> depths = depths_of(thread.stacks);
  const auto folded = static_cast<u64>(std::ranges::count_if(depths, [&](u32 depth) { return depth > max_depth; }));
  if (folded == 0) return 0;

  const u64 band = (max_depth - 1) / 4;
  const u64 outer_depth = max_depth - 1 - std::max<u64>(2 * band, 1);
  Tree tree;
  std::vector<Images> images(depths.size());
  std::vector<bool> used;
  const u32 open_node = thread.open_node;
  for (size_t i = 0; i < depths.size(); i++) {
    const StackNode& node = thread.stacks[i];
    const Images above = node.parent == kNoNode ? Images{} : images[node.parent];
    Images& image = images[i];
    if (depths[i] <= max_depth) image.whole = tree.child(above.whole, node.frame);
    image.outer = depths[i] <= outer_depth ? image.whole : above.outer;
    if (depths[i] > outer_depth) {
      const u64 below = depths[i] - outer_depth - 1;
      const bool starts_band = band == 0 || below % band == 0;
      image.near = tree.child(starts_band ? tree.child(image.outer, Frame{}) : above.near, node.frame);
      image.far = band == 0 || below < band ? image.near : tree.child(starts_band ? above.near : above.far, node.frame);
    }
    const u32 target = depths[i] <= max_depth ? image.whole : image.far;
    tree.nodes[target].calls += node.calls;
    tree.nodes[target].self += node.self;
    used.resize(tree.nodes.size());
    used[target] = true;
    if (i == open_node) thread.open_node = target;
  }
  keep_used(tree.nodes, std::move(used), thread);
  return folded;
}

void fold_to_depth(Profile& profile, u64 max_depth) {
  u64 folded = 0;
  for (Thread& thread : profile.threads) folded += fold_to_depth(thread, max_depth);
  if (folded == 0) return;
  profile.gaps.push_back({.kind = GapKind::stacks_folded,
                          .detail = fmt::format("stacks deeper than {} frames; raise --max-depth", max_depth),
                          .count = folded});
}

}  // namespace tally
