#include "profile/model/thread_order.h"

#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>

#include "base/support/bytes.h"
#include "base/support/error.h"
#include "base/support/huge_pages.h"
#include "base/support/parallel_rows.h"
#include "base/support/saturate.h"
#include "profile/model/call_totals.h"
#include "profile/model/metrics.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"
#include "profile/model/tree_walk.h"

namespace tally {
namespace {

auto key_of(const StackNode& node) { return std::tie(node.frame.module, node.frame.address, node.site); }

bool is_canonical(const std::vector<StackNode>& nodes) {
  for (u32 i = 1; i < nodes.size(); i++) {
    const StackNode& node = nodes[i];
    if (node.parent == i - 1) continue;
    // Each node is climbed past once at most, so the whole check is linear.
    u32 sibling = i - 1;
    while (sibling != kNoNode && nodes[sibling].parent != node.parent) sibling = nodes[sibling].parent;
    if (sibling == kNoNode || key_of(nodes[sibling]) >= key_of(node)) return false;
  }
  return true;
}

// Where the nodes go when a tree is put in preorder.
struct NewOrder {
  std::vector<u32> old_index;  // by new index; of siblings that became one, the first
  std::vector<u32> new_index;  // by old index; empty unless it was asked for
};

// Walks the tree depth first. Siblings with equal keys become one node, whose children are those of them all. That node
// gets their summed counts and its parent's new index, but stays where it is.
NewOrder find_preorder(std::vector<StackNode>& nodes, bool wants_new_index) {
  const ChildLists lists(nodes);
  NewOrder order{.new_index = vector_in_huge_pages<u32>(wants_new_index ? nodes.size() : 0)};
  reserve_in_huge_pages(order.old_index, nodes.size());
  std::vector<u32> pending;
  std::vector<u32> children;
  const auto gather = [&](u32 first, u32 new_parent) {
    for (u32 node = first; node != kNoNode; node = lists.of[node].next_sibling) {
      nodes[node].parent = new_parent;
      children.push_back(node);
    }
  };

  gather(lists.first_root, kNoNode);
  while (!children.empty() || !pending.empty()) {
    if (children.size() > 1)
      std::ranges::sort(children, [&](u32 a, u32 b) { return key_of(nodes[a]) > key_of(nodes[b]); });
    for (const u32 child : children) pending.push_back(child);
    children.clear();

    const auto index = static_cast<u32>(order.old_index.size());
    StackNode& kept = nodes[order.old_index.emplace_back(pending.back())];
    for (;;) {
      if (wants_new_index) order.new_index[pending.back()] = index;
      gather(lists.of[pending.back()].first_child, index);
      pending.pop_back();
      if (pending.empty()) break;
      const StackNode& next = nodes[pending.back()];
      if (next.parent != kept.parent || key_of(next) != key_of(kept)) break;
      add_to(kept.calls, next.calls);
      add_to(kept.self, next.self);
    }
  }
  return order;
}

// A compiler's tree can take gigabytes, so there is no room for a second copy, and swapping nodes in place waits for
// memory at every step. Instead the nodes are packed to a third of their size, and unpacked over the old ones.
void move_into_order(std::vector<StackNode>& nodes, const std::vector<u32>& old_index) {
  constexpr size_t kNodesPerPart = 1 << 13;
  constexpr size_t kMaxPackedSize = 50;
  constexpr size_t kLookAhead = 16;
  std::vector<std::vector<u8>> parts((old_index.size() + kNodesPerPart - 1) / kNodesPerPart);
  const auto end_of = [&](size_t part) { return std::min((part + 1) * kNodesPerPart, old_index.size()); };
  parallel_for_rows(nodes.size(), parts.size(), [&](size_t part) {
    const auto packed = std::make_unique_for_overwrite<u8[]>((end_of(part) - part * kNodesPerPart) * kMaxPackedSize);
    u8* out = packed.get();
    for (size_t i = part * kNodesPerPart, end = end_of(part); i < end; i++) {
      if (i + kLookAhead < end) __builtin_prefetch(&nodes[old_index[i + kLookAhead]]);
      const StackNode node = nodes[old_index[i]];
      const u64 distance = static_cast<u32>(i - node.parent);
      for (u64 number : {u64{node.frame.module}, node.frame.address, distance, node.calls, node.self, node.site}) {
        for (; number >= 0x80; number >>= 7) *out++ = number | 0x80;
        *out++ = number;
      }
    }
    parts[part].assign(packed.get(), out);
  });
  nodes.resize(old_index.size());
  parallel_for_rows(nodes.size(), parts.size(), [&](size_t part) {
    ByteReader in(parts[part], "a tree");
    for (size_t i = part * kNodesPerPart; i < end_of(part); i++) {
      nodes[i] = {
          {static_cast<u32>(in.uleb()), in.uleb()}, static_cast<u32>(i - in.uleb()), in.uleb(), in.uleb(), in.uleb()};
    }
  });
}

void put_in_preorder(Thread& thread, std::vector<u32> open_nodes) {
  const NewOrder order = find_preorder(thread.stacks, !thread.series.empty() || !open_nodes.empty());
  move_into_order(thread.stacks, order.old_index);
  thread.open_node =
      open_nodes.empty() ? kNoNode : std::ranges::min(open_nodes, {}, [&](u32 node) { return order.new_index[node]; });
  follow_moved_nodes(thread, order.new_index);
}

void normalize_figures(std::vector<Figure>& figures) {
  const auto less = [](const Figure& a, const Figure& b) {
    return std::tie(a.name, a.is_greatest) < std::tie(b.name, b.is_greatest);
  };
  sort_and_fold(figures, less, [](Figure& kept, const Figure& other) {
    if (!kept.is_greatest || kept.value == other.value) {
      kept.place = std::min(kept.place, other.place);
    } else if (other.value > kept.value) {
      kept.place = other.place;
    }
    kept.value = kept.is_greatest ? std::max(kept.value, other.value) : saturating_sum(kept.value, other.value);
  });
}

void append_thread(Thread& sum, Thread& other, std::vector<u32>& open_nodes) {
  const size_t offset = sum.stacks.size();
  for (StackNode& node : other.stacks) {
    if (node.parent != kNoNode) node.parent += offset;
  }
  for (Series& series : other.series) {
    for (Series::Row& row : series.rows) row.place += offset;
  }
  if (other.open_node != kNoNode) open_nodes.push_back(other.open_node + offset);
  move_rows(sum.stacks, other.stacks);
  move_rows(sum.series, other.series);
  move_rows(sum.folded, other.folded);
  move_rows(sum.figures, other.figures);
  add_activations(sum.activations, other.activations);
}

}  // namespace

bool has_lesser_identity(const Thread& a, const Thread& b) {
  return std::tie(a.process, a.id, a.kind, a.name, a.program) < std::tie(b.process, b.id, b.kind, b.name, b.program);
}

Thread normalize_threads(std::span<Thread> threads) {
  size_t node_count = 0;
  for (const Thread& thread : threads) node_count += thread.stacks.size();
  if (node_count >= kNoNode) fail("a thread has over 4 billion stack nodes");
  Thread sum = std::move(threads.front());
  if (threads.size() > 1) reserve_in_huge_pages(sum.stacks, node_count);
  add_activations(sum.activations, std::exchange(sum.activations, {}));
  std::vector<u32> open_nodes;
  if (sum.open_node != kNoNode) open_nodes.push_back(sum.open_node);
  for (Thread& other : threads.subspan(1)) append_thread(sum, other, open_nodes);
  if (threads.size() > 1 || !is_canonical(sum.stacks)) put_in_preorder(sum, std::move(open_nodes));
  normalize_series(sum.series);
  for (FoldedTotal& total : sum.folded) {
    if (total.caller.module == kNoModule) total.caller = {};
  }
  normalize_call_totals(sum.folded);
  normalize_figures(sum.figures);
  return sum;
}

std::vector<std::span<Thread>> group_threads(std::vector<Thread>& threads) {
  std::ranges::sort(threads, [](const Thread& a, const Thread& b) { return has_lesser_identity(a, b); });
  std::vector<std::span<Thread>> groups;
  for (size_t first = 0, next = 1; first < threads.size(); next++) {
    if (next < threads.size() && !has_lesser_identity(threads[first], threads[next])) continue;
    groups.push_back(std::span(threads).subspan(first, next - first));
    first = next;
  }
  return groups;
}

void drop_sites(Thread& thread) {
  u64 any_site = 0;
  for (StackNode& node : thread.stacks) any_site |= std::exchange(node.site, 0);
  if (any_site != 0) thread = normalize_threads({&thread, 1});
}

void drop_sites(Profile& profile) {
  parallel_for_rows(row_count(profile), profile.threads.size(), [&](size_t i) { drop_sites(profile.threads[i]); });
}

void follow_moved_nodes(Thread& thread, std::span<const u32> new_index) {
  if (thread.open_node != kNoNode) thread.open_node = new_index[thread.open_node];
  for (Series& series : thread.series) {
    for (Series::Row& row : series.rows) {
      row.place = new_index[row.place];
      if (row.place == kNoNode) row.value = 0;
    }
  }
  normalize_series(thread.series);
}

void add_activations(Activations& sum, const Activations& other) {
  if (other.count == 0) return;
  const bool is_known = other.greatest != 0 && (sum.count == 0 || sum.greatest != 0);
  const u64 least = sum.count == 0 ? other.least : std::min(sum.least, other.least);
  sum = {saturating_sum(sum.count, other.count), is_known ? least : 0,
         is_known ? std::max(sum.greatest, other.greatest) : 0};
}

}  // namespace tally
