// Depth-first walks of a calling-context tree. Stacks can be millions of frames deep, so nothing here recurses.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "base/support/huge_pages.h"
#include "profile/model/profile.h"

namespace tally {

// Calls enter(node) for each node of a tree that is in preorder, and leave(node) after all the nodes below it.
template <typename Enter, typename Leave>
void walk_tree(std::span<const StackNode> nodes, Enter enter, Leave leave) {
  u32 open = kNoNode;
  for (u32 node = 0; node < nodes.size(); open = node++) {
    for (; open != nodes[node].parent; open = nodes[open].parent) leave(open);
    enter(node);
  }
  for (; open != kNoNode; open = nodes[open].parent) leave(open);
}

// The children of each node, for a tree that is not in preorder yet.
struct ChildLists {
  struct Links {
    u32 first_child = kNoNode;
    u32 next_sibling = kNoNode;
  };

  explicit ChildLists(std::span<const StackNode> nodes) : of(vector_in_huge_pages<Links>(nodes.size())) {
    for (auto i = static_cast<u32>(nodes.size()); i-- > 0;) {
      u32& head = nodes[i].parent == kNoNode ? first_root : of[nodes[i].parent].first_child;
      of[i].next_sibling = std::exchange(head, i);
    }
  }

  std::vector<Links> of;
  u32 first_root = kNoNode;
};

// walk_tree() for nodes in any order.
template <typename Enter, typename Leave>
void walk_unordered_tree(std::span<const StackNode> nodes, Enter enter, Leave leave) {
  const ChildLists lists(nodes);
  for (u32 node = lists.first_root; node != kNoNode;) {
    enter(node);
    u32 next = lists.of[node].first_child;
    for (; next == kNoNode && node != kNoNode; node = nodes[node].parent) {
      leave(node);
      next = lists.of[node].next_sibling;
    }
    node = next;
  }
}

}  // namespace tally
