// A calling-context tree, whose nodes are rows of the counter file. Only one CPU at a time uses a tree.
#pragma once

#include <vector>

#include "qemu/follow/block.h"
#include "qemu/follow/counter_file.h"

namespace tally::guest {

class CallTree {
 public:
  CallTree(CounterFile& file, u32 context) : file_(file), context_(context), slots_(kFirstSlots) {}

  // `parent` is kNone for a root.
  u32 child(u32 parent, const FrameEntry& entry) {
    const u32 node = slot_for(parent, entry.function->index, entry.site).node;
    return node != kNone ? node : add(parent, entry);
  }

  // The same, or kNone if that node does not exist yet.
  u32 known_child(u32 parent, u32 function, u32 site) { return slot_for(parent, function, site).node; }

  // The same for a call or tail call, which mostly comes from the node that it came from last time. CPUs that run in
  // parallel would fight over that memory, so they leave it alone. With `kSearches` false, only that node is tried.
  template <bool kSearches>
  u32 known_child(u32 parent, const Transfer& transfer) {
    const u64 last = transfer.last_nodes;
    if (last >> 32 == parent) [[likely]] {
      return static_cast<u32>(last);
    }
    if (!kSearches) return kNone;
    const u32 node = known_child(parent, transfer.entry.function->index, transfer.entry.site);
    if (node != kNone && !file_.is_parallel()) transfer.last_nodes = u64{parent} << 32 | node;
    return node;
  }

 private:
  static constexpr size_t kFirstSlots = 16;

  struct Slot {
    u32 parent = 0;
    u32 function = 0;
    u32 site = 0;
    u32 node = kNone;
  };

  Slot& slot_for(u32 parent, u32 function, u32 site) {
    constexpr u64 kGoldenRatio = 0x9e3779b97f4a7c15;
    for (u64 i = (u64{parent} << 20 ^ (site + (function << 8))) * kGoldenRatio >> 36;; i++) {
      Slot& slot = slots_[i & mask_];
      if ((slot.parent == parent && slot.site == site && slot.function == function) || slot.node == kNone) return slot;
    }
  }

  u32 add(u32 parent, const FrameEntry& entry);
  bool is_on_path(u32 node, u32 site) const;
  void remember(const Slot& slot);

  CounterFile& file_;
  u32 context_;
  u32 lost_node_ = kNone;
  std::vector<Slot> slots_;
  u64 mask_ = kFirstSlots - 1;
  u64 used_ = 0;
};

}  // namespace tally::guest
