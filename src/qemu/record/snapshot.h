// A ledger's counts at one moment, with the blocks that were running settled.
#pragma once

#include <vector>

#include "qemu/protocol/ledger.h"

namespace tally::guest {

struct Snapshot {
  struct Cpu {
    u32 node;
    u32 lane;
    u64 clock;
  };

  // The CPUs should be resting, or gone.
  explicit Snapshot(Ledger& ledger);

  // How much more the blocks count than the stacks. It is zero unless a CPU was stopped in the middle of an update.
  i64 imbalance() const;
  // Gives the difference to the stacks that were open.
  void rebalance();

  std::vector<BlockRow> blocks;
  std::vector<EdgeRow> edges;
  std::vector<NodeRow> nodes;
  std::vector<ContextRow> contexts;
  std::vector<Cpu> cpus;
};

}  // namespace tally::guest
