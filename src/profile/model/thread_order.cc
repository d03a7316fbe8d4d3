#include "profile/model/thread_order.h"

#include <tuple>
#include <utility>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "profile/model/rows.h"

namespace tally {
namespace {

bool is_canonical(const std::vector<StackNode>& nodes) {
  for (u32 i = 1; i < nodes.size(); i++) {
    const StackNode& node = nodes[i];
    if (node.parent == i - 1) continue;
    // Each node is climbed past once at most, so the whole check is linear.
    u32 sibling = i - 1;
    while (sibling != kNoNode && nodes[sibling].parent != node.parent) sibling = nodes[sibling].parent;
    if (sibling == kNoNode || nodes[sibling].frame >= node.frame) return false;
  }
  return true;
}

// Lists of children, linked through the node indices.
struct Links {
  struct Link {
    u32 first_child = kNoNode;
    u32 next_sibling = kNoNode;
  };

  explicit Links(const std::vector<StackNode>& nodes) : of(nodes.size()) {
    for (u32 i = 0; i < nodes.size(); i++) {
      u32& head = nodes[i].parent == kNoNode ? first_root : of[nodes[i].parent].first_child;
      of[i].next_sibling = std::exchange(head, i);
    }
  }

  std::vector<Link> of;
  u32 first_root = kNoNode;
};

// Walks the tree depth first. Siblings with equal frames become one node, whose children are those of them all.
void put_in_preorder(Thread& thread, const std::vector<u32>& sorted_open_nodes) {
  struct Pending {
    u32 node;
    u32 new_parent;
  };
  const std::vector<StackNode> old = std::move(thread.stacks);
  const Links links(old);
  std::vector<Pending> pending;
  std::vector<Pending> children;
  const auto gather = [&](u32 first, u32 new_parent) {
    for (u32 node = first; node != kNoNode; node = links.of[node].next_sibling) children.push_back({node, new_parent});
  };

  std::vector<StackNode>& nodes = thread.stacks = {};
  nodes.reserve(old.size());
  thread.open_node = kNoNode;
  gather(links.first_root, kNoNode);
  while (!children.empty() || !pending.empty()) {
    if (children.size() > 1) {
      std::ranges::sort(children, [&](Pending a, Pending b) { return old[a.node].frame > old[b.node].frame; });
    }
    for (const Pending child : children) pending.push_back(child);
    children.clear();

    const auto index = static_cast<u32>(nodes.size());
    StackNode sum{old[pending.back().node].frame, pending.back().new_parent};
    do {
      const u32 node = pending.back().node;
      pending.pop_back();
      add_to(sum.calls, old[node].calls);
      add_to(sum.self, old[node].self);
      if (thread.open_node == kNoNode && std::ranges::binary_search(sorted_open_nodes, node)) thread.open_node = index;
      gather(links.of[node].first_child, index);
    } while (!pending.empty() && pending.back().new_parent == sum.parent &&
             old[pending.back().node].frame == sum.frame);
    nodes.push_back(sum);
  }
}

void add_activations(Activations& sum, const Activations& other) {
  if (other.count == 0) return;
  sum.least = sum.count == 0 ? other.least : std::min(sum.least, other.least);
  sum.greatest = std::max(sum.greatest, other.greatest);
  add_to(sum.count, other.count);
}

}  // namespace

bool has_lesser_identity(const Thread& a, const Thread& b) {
  return std::tie(a.process, a.id, a.kind, a.name) < std::tie(b.process, b.id, b.kind, b.name);
}

Thread normalize_threads(std::span<Thread> threads) {
  Thread sum = std::move(threads.front());
  if (sum.activations.count == 0) sum.activations = {};
  std::vector<u32> open_nodes;
  if (sum.open_node != kNoNode) open_nodes.push_back(sum.open_node);
  for (Thread& other : threads.subspan(1)) {
    const size_t offset = sum.stacks.size();
    if (offset + other.stacks.size() >= kNoNode) fail("a thread has over 4 billion stack nodes");
    for (StackNode& node : other.stacks) {
      if (node.parent != kNoNode) node.parent += offset;
    }
    if (other.open_node != kNoNode) open_nodes.push_back(other.open_node + offset);
    move_rows(sum.stacks, other.stacks);
    add_activations(sum.activations, other.activations);
  }
  if (threads.size() > 1 || !is_canonical(sum.stacks)) put_in_preorder(sum, open_nodes);
  return sum;
}

}  // namespace tally
