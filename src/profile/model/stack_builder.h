#pragma once

#include <bit>
#include <vector>

#include "base/support/id_table.h"
#include "profile/model/profile.h"

namespace tally {

// Grows a calling-context tree with one node for each call path. A node keeps its index until release().
class StackBuilder {
 public:
  // The node of `frame`, called from `site` in `parent` (kNoNode for a root). It is made if it is new.
  u32 child(u32 parent, Frame frame, u64 site = 0) {
    const auto next = static_cast<u32>(nodes_.size());
    const u32 node = index_.find_or_add(hash(parent, frame, site), next, Matches{nodes_, parent, frame, site});
    if (node == next) nodes_.push_back({.frame = frame, .parent = parent, .site = site});
    return node;
  }

  // The same, but kNoNode where child() would make a node.
  u32 find(u32 parent, Frame frame, u64 site = 0) const {
    return index_.find(hash(parent, frame, site), Matches{nodes_, parent, frame, site});
  }

  StackNode& operator[](u32 node) { return nodes_[node]; }
  const std::vector<StackNode>& nodes() const { return nodes_; }

  // The nodes, for Thread::stacks. The builder is empty afterwards.
  std::vector<StackNode> release() {
    index_ = {};
    return std::move(nodes_);
  }

 private:
  struct Matches {
    const std::vector<StackNode>& nodes;
    u32 parent;
    Frame frame;
    u64 site;

    bool operator()(u32 node) const {
      return nodes[node].parent == parent && nodes[node].frame == frame && nodes[node].site == site;
    }
  };

  static u64 hash(u32 parent, Frame frame, u64 site) {
    return hash_pair(u64{frame.module} << 32 | parent, frame.address ^ std::rotl(site, 32));
  }

  std::vector<StackNode> nodes_;
  IdTable index_;
};

}  // namespace tally
