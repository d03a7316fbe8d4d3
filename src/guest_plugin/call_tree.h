// The calling-context trees of one CPU. Their nodes are rows of the ledger.
#pragma once

#include <array>
#include <unordered_map>

#include "guest_plugin/book.h"

namespace tally::guest {

constexpr u32 kFoldedFunction = 0;

class CallTree {
 public:
  explicit CallTree(Book& book) : book_(book), rows_(book.ledger().nodes.rows) {}

  // Stands for the parent of a context's outermost frames.
  static constexpr u32 root_of(u32 context) { return kRoot | context; }

  NodeRow& operator[](u32 node) { return rows_[node]; }

  // Past the limit on nodes, this is a folded node, which is its own child.
  u32 child(u32 parent, u32 function) {
    const u64 key = u64{parent} << 32 | function;
    Recent& recent = recent_[(parent * 0x9e5U + function) % recent_.size()];
    if (recent.key != key) [[unlikely]] {
      recent = {key, find_or_add(parent, function)};
    }
    return recent.node;
  }

 private:
  static constexpr u32 kRoot = 1U << 31;

  struct Recent {
    u64 key = ~u64{0};
    u32 node = kNone;
  };

  u32 find_or_add(u32 parent, u32 function);

  Book& book_;
  NodeRow* rows_;
  std::unordered_map<u64, u32> children_;
  std::array<Recent, 1024> recent_;
};

}  // namespace tally::guest
