#include "qemu/plugin/call_tree.h"

#include <algorithm>

namespace tally::guest {

u32 CallTree::child(u32 parent, u32 function) {
  Recent& recent = recent_[slot_of(parent, function)];
  if (recent.key != key_of(parent, function)) recent = {key_of(parent, function), find_or_add(parent, function)};
  return recent.node;
}

u32 CallTree::find_or_add(u32 parent, u32 function) {
  const bool is_root = parent >= kRoot;
  if (!is_root && rows_[parent].function == kFoldedFunction) return parent;
  const u64 key = key_of(parent, function);
  if (const auto known = children_.find(key); known != children_.end()) return known->second;

  auto& table = book_.ledger().nodes;
  if (function != kFoldedFunction && table.size >= std::min<u64>(book_.request().numbers.max_nodes, kMaxNodes)) {
    book_.increment(book_.status().folded_calls);
    return find_or_add(parent, kFoldedFunction);
  }
  const NodeRow row{0, 0, is_root ? kNone : parent, function, is_root ? parent - kRoot : rows_[parent].context};
  return children_[key] = table.index_of(book_.append(table, row));
}

}  // namespace tally::guest
