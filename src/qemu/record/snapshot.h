// The counts of one process at one moment, with the completed parts of the blocks that were running.
#pragma once

#include <optional>
#include <vector>

#include "qemu/protocol/counters.h"

namespace tally::guest {

struct Snapshot {
  struct Cpu {
    u32 node;
    u32 track;
    u64 time;
  };

  // The CPUs should be still, or gone. `fatal_signal` has killed the process; it is 0 if none has, and nothing if that
  // is not known.
  Snapshot(Counters& counters, std::optional<int> fatal_signal);

  // How much more the blocks count than the stacks. It is zero unless a CPU was stopped in the middle of an update.
  i64 imbalance() const;
  // Gives the difference to the stacks that were open, and counts it among the doubtful blocks.
  void rebalance();

  std::vector<BlockRow> blocks;
  std::vector<EdgeRow> edges;
  std::vector<NodeRow> nodes;
  std::vector<ContextRow> contexts;
  std::vector<Cpu> cpus;
  u64 doubtful_blocks = 0;  // they were running when the process died, and may have stopped sooner than is counted

 private:
  void add_transfers(Counters& counters);
  u32 add_running_block(Counters& counters, const CpuRow& cpu, std::optional<int> fatal_signal);
};

}  // namespace tally::guest
