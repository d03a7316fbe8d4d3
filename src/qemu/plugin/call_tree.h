// The calling-context trees of one CPU. Their nodes are rows of the ledger.
#pragma once

#include <array>
#include <unordered_map>

#include "qemu/plugin/book.h"

namespace tally::guest {

constexpr u32 kFoldedFunction = 0;

class CallTree {
 public:
  explicit CallTree(Book& book) : book_(book), rows_(book.ledger().nodes.rows) {}

  // Stands for the parent of a context's outermost frames.
  static constexpr u32 root_of(u32 context) { return kRoot | context; }

  NodeRow& operator[](u32 node) { return rows_[node]; }

  // Past the limit on nodes, this is a folded node, which is its own child.
  u32 child(u32 parent, u32 function);

  // The same if it has been asked for lately; else kNone.
  u32 recent_child(u32 parent, u32 function) const {
    const Recent& recent = recent_[slot_of(parent, function)];
    return recent.key == key_of(parent, function) ? recent.node : kNone;
  }

 private:
  static constexpr u32 kRoot = 1U << 31;
  static constexpr u32 kRecent = 1024;

  struct Recent {
    u64 key = ~u64{0};
    u32 node = kNone;
  };

  static u64 key_of(u32 parent, u32 function) { return u64{parent} << 32 | function; }
  static u32 slot_of(u32 parent, u32 function) { return (parent * 0x9e5U + function) % kRecent; }
  u32 find_or_add(u32 parent, u32 function);

  Book& book_;
  NodeRow* rows_;
  std::unordered_map<u64, u32> children_;
  std::array<Recent, kRecent> recent_;
};

}  // namespace tally::guest
