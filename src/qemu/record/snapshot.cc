#include "qemu/record/snapshot.h"

#include <algorithm>
#include <csignal>

namespace tally::guest {
namespace {

template <typename Row, u32 kCapacity>
std::vector<Row> copy_of(Table<Row, kCapacity>& table) {
  const std::span<Row> rows = table.used();
  return {rows.begin(), rows.end()};
}

// QEMU aborts when a Cortex-M CPU locks up.
bool is_crash(int signal, bool is_user_mode) {
  return is_user_mode ? signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE
                      : signal == SIGABRT;
}

}  // namespace

// Tables are copied before those that they refer to, since a CPU that wakes up may still add rows.
Snapshot::Snapshot(Counters& counters, std::optional<int> fatal_signal)
    : blocks(copy_of(counters.blocks)),
      edges(copy_of(counters.edges)),
      nodes(copy_of(counters.nodes)),
      contexts(copy_of(counters.contexts)) {
  add_transfers(counters);
  for (const CpuRow& cpu : counters.cpus.used()) {
    if (cpu.node >= nodes.size()) continue;
    const u64 clock = cpu.clock + add_running_block(counters, cpu, fatal_signal);
    nodes[cpu.node].self += clock - cpu.attributed_until;
    cpus.push_back({cpu.node, cpu.track, clock + cpu.time_offset});
    if (cpu.masked_context >= contexts.size()) continue;
    ContextFigures& figures = contexts[cpu.masked_context].figures;
    if (clock - cpu.masked_since <= figures.longest_masked) continue;
    figures.longest_masked = clock - cpu.masked_since;
    figures.masked_at = start_of_masked_stretch(counters, cpu, cpu.node);
  }
}

void Snapshot::add_transfers(Counters& counters) {
  const std::span<TransferRow> transfers = counters.transfers.used();
  for (u32 bank = 0; bank < counters.status.count_banks; bank++) {
    for (size_t i = 0; i < transfers.size(); i++) {
      if (transfers[i].block >= blocks.size() || transfers[i].edge >= edges.size()) continue;
      const u64 count = counters.transfer_counts[bank][i];
      blocks[transfers[i].block].count += count;
      edges[transfers[i].edge].count += count;
    }
  }
}

// Returns the number of its instructions that have completed.
u32 Snapshot::add_running_block(Counters& counters, const CpuRow& cpu, std::optional<int> fatal_signal) {
  const Status& status = counters.status;
  const u64 progress = status.progress_owner == counters.cpus.index_of(cpu) ? status.shared_progress : cpu.progress;
  if (block_of(progress) >= counters.blocks.size) return 0;
  BlockRow part = counters.blocks.rows[block_of(progress)];
  const std::span<const InstructionRow> instructions(&counters.instructions.rows[part.first_instruction],
                                                     part.instructions);
  part.instructions = instructions_run(instructions, progress);
  part.count = 1;

  const bool has_crashed = !cpu.is_still && fatal_signal && is_crash(*fatal_signal, status.is_user_mode);
  const bool may_have_crashed = has_crashed || (!cpu.is_still && !fatal_signal && !status.has_exited);
  // QEMU ends a block at an instruction that it finds illegal, so that one shows no lack of progress.
  const InstructionRow& last = instructions.back();
  const bool may_be_illegal = part.instructions == instructions.size() && !last.branches && last.accesses == 0;
  if (!cpu.has_progress) {
    doubtful_blocks += may_have_crashed || (!cpu.is_still && fatal_signal == SIGKILL) ? 1 : 0;
  } else if (may_be_illegal && may_have_crashed) {
    fatal_signal == SIGILL ? void(part.instructions--) : void(doubtful_blocks++);
  }
  blocks.push_back(part);

  // Where several CPUs were running, one that had run its whole block is not known to be the one that crashed.
  const auto is_running = [](const CpuRow& other) { return !other.is_still; };
  const bool has_stopped_early =
      cpu.has_progress && part.instructions < instructions.size() && !instructions[part.instructions].waits;
  if (has_crashed && (has_stopped_early || std::ranges::count_if(counters.cpus.used(), is_running) == 1)) {
    ContextFigures& figures = contexts[nodes[cpu.node].context].figures;
    figures.faults++;
    figures.last_fault = part.start;
    const size_t before = cpu.has_progress ? std::min<size_t>(part.instructions, instructions.size() - 1) : 0;
    for (const InstructionRow& instruction : instructions.first(before))
      figures.last_fault.address += instruction.length;
  }
  return part.instructions;
}

i64 Snapshot::imbalance() const {
  u64 difference = 0;
  for (const BlockRow& block : blocks) difference += block.count * block.instructions;
  for (const NodeRow& node : nodes) difference -= node.self;
  return static_cast<i64>(difference);
}

void Snapshot::rebalance() {
  i64 missing = imbalance();
  if (missing == 0) return;
  doubtful_blocks++;
  const auto adjust = [&](NodeRow& node) {
    const i64 change = std::max(missing, -static_cast<i64>(node.self));
    node.self += change;
    missing -= change;
  };
  for (const Cpu& cpu : cpus) adjust(nodes[cpu.node]);
  for (NodeRow& node : nodes) adjust(node);
}

}  // namespace tally::guest
