#include "qemu/follow/call_tree.h"

#include <utility>

namespace tally::guest {

u32 CallTree::add(u32 parent, const FrameEntry& entry) {
  const CounterFile::Lock guard = file_.lock();
  auto& nodes = file_.counters().nodes;
  if (nodes.size >= kMaxNodes) {
    file_.note(kTooManyFrames);
    if (lost_node_ == kNone)
      lost_node_ = nodes.index_of(file_.append(nodes, {0, 0, kNone, kLostFunction, context_, kNoSite}));
    return lost_node_;
  }
  u32 node = kNone;
  if (entry.site != kNoSite && is_on_path(parent, entry.site)) {
    node = child(parent, {entry.function});
  } else {
    const NodeRow row{0, 0, parent, entry.function->index, context_, entry.site, entry.by_pointer};
    node = nodes.index_of(file_.append(nodes, row));
  }
  remember({parent, entry.function->index, entry.site, node});
  return node;
}

// A function that calls itself from two sites would double its nodes with each level. So a site is kept only where it
// first occurs in a stack. That is the occurrence which its line's inclusive count comes from.
bool CallTree::is_on_path(u32 node, u32 site) const {
  constexpr int kMaxSearched = 256;
  const NodeRow* rows = file_.counters().nodes.rows;
  for (int searched = 0; node != kNone && searched < kMaxSearched; node = rows[node].parent, searched++) {
    if (rows[node].site == site) return true;
  }
  return false;
}

void CallTree::remember(const Slot& slot) {
  // A collision costs a mispredicted branch, so a table is kept sparse until memory matters more.
  constexpr u64 kSmallTable = 1 << 14;
  if (++used_ * (slots_.size() < kSmallTable ? 8 : 2) > slots_.size()) {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    mask_ = slots_.size() - 1;
    for (const Slot& known : old) {
      if (known.node != kNone) slot_for(known.parent, known.function, known.site) = known;
    }
  }
  slot_for(slot.parent, slot.function, slot.site) = slot;
}

}  // namespace tally::guest
