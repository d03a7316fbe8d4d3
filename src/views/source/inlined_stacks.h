// Puts inlined frames into the stacks, and shares each node's own value out among them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "views/source/inline_paths.h"

namespace tally::source {

// A function that was really called, and that holds inlined code.
struct Host {
  Frame frame;
  std::vector<u32> paths;         // the inline paths of its instructions; kNoNode is its own code
  bool is_on_stacks = false;      // not if the recorder took it for a part of another function
  bool is_on_many_paths = false;  // call paths, on which it has a value
};

class InlinedStacks {
 public:
  InlinedStacks(Positions& positions, InlinePaths& paths);

  // Call it once for each thread. The result needs normalize().
  Thread expand(const Thread& thread);

  std::span<const Host> hosts() const { return hosts_; }
  // An index into hosts(), or kNone.
  u32 host_of(Frame function) const {
    return paths_.has_inlined_code(function.module) ? host_index_.find(function) : kNone;
  }

 private:
  // What a host's instructions did in one series, and has not yet been given to a stack node.
  struct Pool {
    std::vector<u64> left;  // for each of Host::paths
    u64 total = 0;
  };
  struct Pools {
    std::vector<Pool> of_host;
    u64 least_to_spread = 0;
  };
  class Tree;
  using Shares = std::vector<std::pair<u32, u64>>;  // inline paths and their values

  void find_hosts();
  void fill(Pools& pools, ModuleId module, std::span<const Series::Row> rows);
  const Shares& take(Pools& pools, u32 host, u64 value);
  u32 descend(Tree& tree, u32 node, u32 path);
  void note_value(u32 host, u32 node);
  void expand_folded_totals(std::vector<FoldedTotal>& totals);

  Positions& positions_;
  InlinePaths& paths_;
  FrameIndex host_index_;
  std::vector<Host> hosts_;
  Pools instructions_;
  std::map<std::pair<std::string, std::string>, Pools> series_;  // by metric and system call
  std::vector<u64> first_node_of_host_;                          // with the number of its thread
  u64 thread_number_ = 0;
  u64 draws_ = 0;
  Shares shares_;
  std::vector<u32> pending_;
};

}  // namespace tally::source
