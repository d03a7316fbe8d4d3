#include "qemu/record/snapshot.h"

#include <algorithm>

namespace tally::guest {
namespace {

template <typename Row, u32 kCapacity>
std::vector<Row> copy_of(Table<Row, kCapacity>& table) {
  const std::span<Row> rows = table.used();
  return {rows.begin(), rows.end()};
}

}  // namespace

// Tables are copied before those that they refer to, since a CPU that wakes up may still add rows.
Snapshot::Snapshot(Ledger& ledger)
    : blocks(copy_of(ledger.blocks)),
      edges(copy_of(ledger.edges)),
      nodes(copy_of(ledger.nodes)),
      contexts(copy_of(ledger.contexts)) {
  const size_t block_count = blocks.size();
  const auto add = [&](const Shortcut& shortcut) {
    if (block_of(shortcut.progress) >= block_count || shortcut.edge >= edges.size()) return;
    blocks[block_of(shortcut.progress)].count += shortcut.count;
    edges[shortcut.edge].count += shortcut.count;
  };
  for (const BlockRow& block : blocks) std::ranges::for_each(block.shortcuts, add);
  std::ranges::for_each(ledger.shortcuts.used(), add);
  for (const CpuRow& cpu : ledger.cpus.used()) {
    Cpu settled{cpu.node, cpu.lane, cpu.clock};
    if (settled.node >= nodes.size()) continue;
    if (const u32 running = block_of(cpu.progress); running < block_count) {
      BlockRow part = blocks[running];
      part.steps = instructions_run({&ledger.steps.rows[part.first_step], part.steps}, cpu.progress);
      part.count = 1;
      blocks.push_back(part);
      settled.clock += part.steps;
    }
    nodes[settled.node].self += settled.clock - cpu.charged_until;
    cpus.push_back(settled);
  }
}

i64 Snapshot::imbalance() const {
  u64 difference = 0;
  for (const BlockRow& block : blocks) difference += block.count * block.steps;
  for (const NodeRow& node : nodes) difference -= node.self;
  return static_cast<i64>(difference);
}

void Snapshot::rebalance() {
  i64 missing = imbalance();
  const auto adjust = [&](NodeRow& node) {
    const i64 change = std::max(missing, -static_cast<i64>(node.self));
    node.self += change;
    missing -= change;
  };
  for (const Cpu& cpu : cpus) adjust(nodes[cpu.node]);
  for (NodeRow& node : nodes) adjust(node);
}

}  // namespace tally::guest
