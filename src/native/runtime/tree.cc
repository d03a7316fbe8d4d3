// A node's latest children are in its own cache line. Those that share a bucket there are also in one hash table.
//
// A signal handler may add nodes while this code is interrupted. The worst that comes of it is a second node for one
// path, and the profile sums those.
//
// When the budget is spent, a new path becomes `outer frames;[folded];callee`. Such nodes have a budget of their own;
// after half of it only the outermost frame is kept, and after all of it not even the callee.
#include "native/runtime/tree.h"

#include <linux/mman.h>

#include "native/runtime/region.h"

namespace tally::runtime {
namespace {

using abi::Node;

constexpr u32 kKeptOuterFrames = 24;
constexpr u32 kFirstTableBits = 9;
constexpr u32 kSpareEntries = 64;
constexpr u32 kMinFoldedBudget = 4096;
// So that a handler which interrupts the check for room still finds some.
constexpr u32 kSpareRoom = 64 * sizeof(Node);

u32 folded_budget() { return process().limits.max_nodes / 2 + kMinFoldedBudget; }
u64 table_size(u32 shift) { return u64{1} << (32 - shift); }

u64* home_of(u64* table, u32 shift, u32 parent, u32 frame) {
  return table + ((frame + parent * 8) * TALLY_HASH_FACTOR >> shift);
}

// The entry for this child, or the empty one where it would go; null if the search runs off the table's end.
u64* find_entry(Thread& thread, u32 parent, u32 frame) {
  const u32 shift = __atomic_load_n(&thread.child_shift, __ATOMIC_ACQUIRE);
  u64* const table = thread.children;
  for (u64* entry = home_of(table, shift, parent, frame); entry < table + table_size(shift) + kSpareEntries; entry++) {
    if (*entry == 0 || (*entry >> 32 == parent && node_at(thread, static_cast<u32>(*entry)).frame == frame))
      return entry;
  }
  return nullptr;
}

// The old table stays mapped, since interrupted code may be reading it.
void replace_table(Thread& thread, u32 shift) {
  u64* const old = thread.children;
  const u64 old_size = old != nullptr ? table_size(thread.child_shift) + kSpareEntries : 0;
  // The last entry stays empty, and ends every search of frames.S.
  const u64 size = (table_size(shift) + kSpareEntries + 1) * sizeof(u64);
  auto* table = static_cast<u64*>(map_private(size));
  if (table == nullptr) die("the program has no address space left for call stacks");
  sys(__NR_madvise, table, size, MADV_HUGEPAGE);
  thread.children = table;
  publish(thread.child_shift, shift);
  for (u64 i = 0; i < old_size; i++) {
    u64* entry =
        old[i] != 0 ? find_entry(thread, old[i] >> 32, node_at(thread, static_cast<u32>(old[i])).frame) : nullptr;
    if (entry != nullptr) *entry = old[i];
  }
  if (old != nullptr) sys(__NR_madvise, old, old_size * sizeof(u64), MADV_DONTNEED);
}

u32 next_node(Thread& thread) { return TALLY_NODES + thread.arena().nodes * sizeof(Node); }

bool needs_room(Thread& thread) {
  return next_node(thread) + kSpareRoom > thread.nodes_mapped_end ||
         2 * u64{thread.child_count} > table_size(thread.child_shift);
}

void make_room(Thread& thread) {
  if (2 * u64{thread.child_count} > table_size(thread.child_shift)) replace_table(thread, thread.child_shift - 1);
  if (next_node(thread) + kSpareRoom <= thread.nodes_mapped_end) return;
  constexpr u32 kGreatestStep = 16 * TALLY_GRANULE;
  const u32 mapped = thread.nodes_mapped_end - TALLY_NODES;
  const u32 step = mapped == 0 ? TALLY_GRANULE : mapped < kGreatestStep ? mapped : kGreatestStep;
  map_into_window(thread, thread.nodes_mapped_end, step);
  // One call is cheaper than a fault for each page.
  constexpr int kPopulate = 23;
  if (mapped != 0) sys(__NR_madvise, word(&thread) + thread.nodes_mapped_end, step, kPopulate);
  thread.nodes_mapped_end += step;
}

u32 new_node(Thread& thread, u32 parent, u32 frame) {
  u32 index = 1;
  asm volatile("xadd %0, %1" : "+r"(index), "+m"(thread.arena().nodes));  // one instruction, so safe from signals
  const u32 offset = TALLY_NODES + index * sizeof(Node);
  Node& node = node_at(thread, offset);
  node.parent = parent;
  node.anchor = offset;
  if (parent != 0) {
    const Node& above = node_at(thread, parent);
    node.depth = above.depth + (above.depth <= kKeptOuterFrames ? 1 : 0);
    node.is_folded = above.is_folded != 0 || frame == abi::kFoldedFrame ? 1 : 0;
    if (node.depth > kKeptOuterFrames || node.is_folded != 0) node.anchor = above.anchor;
  }
  publish(node.frame, frame);
  return offset;
}

u32 find(Thread& thread, u32 parent, u32 frame) {
  u32& recent = node_at(thread, parent).children[frame % Node::kBuckets];
  if (recent == 0 || node_at(thread, recent).frame == frame) return recent;
  const u64* entry = find_entry(thread, parent, frame);
  return entry != nullptr && *entry != 0 ? recent = static_cast<u32>(*entry) : 0;
}

u32 link(Thread& thread, u32 parent, u32 frame, u32 child) {
  u32& recent = node_at(thread, parent).children[frame % Node::kBuckets];
  const u32 rivals[] = {recent, child};
  for (const u32 node : rivals) {
    u64* entry = rivals[0] != 0 ? find_entry(thread, parent, node_at(thread, node).frame) : nullptr;
    if (entry == nullptr || *entry != 0) continue;
    *entry = u64{parent} << 32 | node;
    thread.child_count++;
  }
  return recent = child;
}

// 0 if it is not there and the tree has `budget` nodes.
u32 find_or_make(Thread& thread, u32 parent, u32 frame, u32 budget) {
  if (const u32 known = find(thread, parent, frame)) return known;
  return thread.arena().nodes < budget ? link(thread, parent, frame, new_node(thread, parent, frame)) : 0;
}

u32 folded_child(Thread& thread, u32 anchor, u32 frame, u32 budget) {
  const u32 fold = find_or_make(thread, anchor, abi::kFoldedFrame, budget);
  return fold != 0 ? find_or_make(thread, fold, frame, budget) : 0;
}

u32 fold(Thread& thread, u32 parent, u32 frame) {
  const u32 budget = process().limits.max_nodes;
  u32 anchor = node_at(thread, parent).anchor;
  thread.arena().folds = 1;
  if (const u32 child = folded_child(thread, anchor, frame, budget + folded_budget() / 2)) return child;
  while (node_at(thread, anchor).depth > 1) anchor = node_at(thread, anchor).parent;
  if (const u32 child = folded_child(thread, anchor, frame, budget + folded_budget())) return child;
  while (node_at(thread, anchor).parent != 0) anchor = node_at(thread, anchor).parent;
  return anchor;
}

u32 find_child(Thread& thread, u32 parent, u32 frame) {
  const u32 budget = process().limits.max_nodes;
  if (const u32 child = find_or_make(thread, parent, frame, budget)) return child;
  const u32 folded = fold(thread, parent, frame);
  // Remembering the way is only for speed, so it too has a budget.
  const bool has_room =
      node_at(thread, parent).children[frame % Node::kBuckets] == 0 || thread.child_count < budget + folded_budget();
  return has_room && node_at(thread, folded).frame == frame ? link(thread, parent, frame, folded) : folded;
}

}  // namespace

void reset_tree(Thread& thread) {
  thread.children = nullptr;
  thread.child_count = 0;
  replace_table(thread, 32 - kFirstTableBits);
}

u32 new_root(Thread& thread) {
  if (thread.arena().nodes > process().limits.max_nodes / 2 && thread.arena().last_thread != 0) return 0;
  make_room(thread);
  return new_node(thread, 0, abi::kRootFrame);
}

u32 child_of(Thread& thread, u32 parent, u32 frame) {
  if (needs_room(thread)) make_room(thread);
  return find_child(thread, parent, frame);
}

// From frames.S, on the program's stack and with signals not blocked.
extern "C" u32 tally_child(u32 parent, u32 frame) {
  Thread& thread = this_thread();
  if (needs_room(thread)) {
    const u64 mask = set_signal_mask(~u64{0});
    {
      const Lock lock;
      make_room(thread);
    }
    set_signal_mask(mask);
  }
  return find_child(thread, parent, frame);
}

}  // namespace tally::runtime
