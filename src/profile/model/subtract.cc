#include "profile/model/subtract.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "base/support/saturate.h"
#include "profile/model/call_totals.h"
#include "profile/model/metrics.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "profile/model/sum.h"
#include "profile/model/thread_order.h"

namespace tally {
namespace {

// Calls take(row of `later`, row of `earlier`) for the rows with equal keys. `later` is sorted by that key.
template <typename Row, typename Key, typename Take>
void for_each_match(std::vector<Row>& later, const std::vector<Row>& earlier, const Key& key, const Take& take) {
  for (const Row& row : earlier) {
    const auto found = std::ranges::lower_bound(later, std::invoke(key, row), {}, key);
    if (found != later.end() && std::invoke(key, *found) == std::invoke(key, row)) take(*found, row);
  }
}

void subtract_series(std::vector<Series>& later, const std::vector<Series>& earlier) {
  const auto key = [](const Series& series) { return std::tie(series.metric, series.system_call); };
  for_each_match(later, earlier, key, [](Series& series, const Series& old) {
    for_each_match(series.rows, old.rows, &Series::Row::place,
                   [](Series::Row& row, Series::Row was) { take_from(row.value, was.value); });
  });
}

void subtract_activations(Activations& later, const Activations& earlier) {
  later = {saturating_difference(later.count, earlier.count)};
}

// A snapshot can catch a thread inside a block, and then has a shorter block that a later one lacks. What is owed for
// such blocks is taken instruction by instruction. Returns what could not be taken.
u64 subtract_blocks(Module& later, const Module& earlier) {
  std::map<u64, u64> owed;
  for (const Block& old : earlier.blocks) {
    u64 count = old.count;
    for (Block& block : std::ranges::equal_range(later.blocks, old.address, {}, &Block::address)) {
      if (block.instructions != old.instructions) continue;
      const u64 taken = std::min(block.count, count);
      block.count -= taken;
      count -= taken;
    }
    u64 address = old.address;
    for (const u8 length : earlier.lengths_of(old)) {
      if (count > 0) add_to(owed[address], count);
      address += length;
    }
  }
  for (size_t i = 0, whole_blocks = later.blocks.size(); i < whole_blocks && !owed.empty(); i++) {
    const Block block = later.blocks[i];
    const auto first_owed = owed.lower_bound(block.address);
    if (first_owed == owed.end() || first_owed->first >= extent_of(later, block).end) continue;
    later.blocks[i].count = 0;
    u64 address = block.address;
    for (u32 index = block.first_length; index < block.first_length + block.instructions; index++) {
      const auto debt = owed.find(address);
      const u64 taken = debt == owed.end() ? 0 : std::min(debt->second, block.count);
      if (taken > 0) debt->second -= taken;
      later.blocks.push_back({address, block.count - taken, index, 1});
      address += later.instruction_lengths[index];
    }
  }
  u64 total = 0;
  for (const auto& [address, count] : owed) add_to(total, count);
  return total;
}

u64 subtract_module(Module& later, const Module& earlier) {
  for_each_match(later.functions, earlier.functions, &Function::address,
                 [](Function& function, const Function& old) { take_from(function.calls, old.calls); });
  const auto key = [](const Edge& edge) {
    return std::tie(edge.from, edge.to_module, edge.to, edge.kind, edge.indirect);
  };
  for_each_match(later.edges, earlier.edges, key,
                 [](Edge& edge, const Edge& old) { take_from(edge.count, old.count); });
  subtract_series(later.series, earlier.series);
  return subtract_blocks(later, earlier);
}

// Puts both trees on one set of nodes. Afterwards `earlier` has the nodes of `later`, each with its own old values.
void align_trees(Thread& later, Thread& earlier) {
  // Series follow their nodes through a sum, so the earlier values travel as series, under names that no metric can
  // have.
  Thread both[2] = {std::move(later), {.stacks = std::move(earlier.stacks), .series = std::move(earlier.series)}};
  Series calls{std::string(kCalls)};
  Series self{std::string(kInstructions)};
  for (u32 i = 0; i < both[1].stacks.size(); i++) {
    calls.rows.push_back({i, std::exchange(both[1].stacks[i].calls, 0)});
    self.rows.push_back({i, std::exchange(both[1].stacks[i].self, 0)});
  }
  both[1].series.push_back(std::move(calls));
  both[1].series.push_back(std::move(self));
  for (Series& series : both[1].series) series.metric.insert(series.metric.begin(), '-');
  later = normalize_threads(both);

  earlier.stacks.assign(later.stacks.size(), {});
  earlier.series.clear();
  for (Series& series : later.series) {
    if (series.metric.starts_with('-'))
      earlier.series.push_back({series.metric.substr(1), series.system_call, std::exchange(series.rows, {})});
  }
  for (const auto [node, value] : series_of(earlier.series, kCalls).rows) earlier.stacks[node].calls = value;
  for (const auto [node, value] : series_of(earlier.series, kInstructions).rows) earlier.stacks[node].self = value;
}

// Subtracts inclusive counts, and gives no node more than its parent has left. So the tree keeps the right total even
// where a count went from one node to another between the snapshots.
void subtract_nodes(std::vector<StackNode>& later, std::vector<StackNode> earlier) {
  for (size_t i = later.size(); i-- > 0;) {
    if (later[i].parent == kNoNode) continue;
    add_to(later[later[i].parent].self, later[i].self);
    add_to(earlier[later[i].parent].self, earlier[i].self);
  }
  for (size_t i = 0; i < later.size(); i++) {
    StackNode& node = later[i];
    take_from(node.calls, earlier[i].calls);
    take_from(node.self, earlier[i].self);
    if (node.parent == kNoNode) continue;
    node.self = std::min(node.self, later[node.parent].self);
    later[node.parent].self -= node.self;
  }
}

void drop_idle_nodes(Thread& thread) {
  std::vector<StackNode>& nodes = thread.stacks;
  std::vector<bool> is_used(nodes.size());
  if (thread.open_node != kNoNode) is_used[thread.open_node] = true;
  for (const Series& series : thread.series) {
    for (const Series::Row& row : series.rows) is_used[row.place] = is_used[row.place] || row.value > 0;
  }
  for (size_t i = nodes.size(); i-- > 0;) {
    is_used[i] = is_used[i] || (nodes[i].calls | nodes[i].self) != 0;
    if (is_used[i] && nodes[i].parent != kNoNode) is_used[nodes[i].parent] = true;
  }
  std::vector<u32> new_index(nodes.size(), kNoNode);
  u32 kept = 0;
  for (size_t i = 0; i < nodes.size(); i++) {
    if (!is_used[i]) continue;
    if (nodes[i].parent != kNoNode) nodes[i].parent = new_index[nodes[i].parent];
    nodes[new_index[i] = kept++] = nodes[i];
  }
  nodes.resize(kept);
  follow_moved_nodes(thread, new_index);
}

// Returns false if the trees were folded by weight. That keeps other paths each time, so their difference is not exact.
bool subtract_thread(Thread& later, Thread& earlier) {
  align_trees(later, earlier);
  const bool is_exact = std::ranges::count(later.stacks, kFoldedCalls, &StackNode::frame) == 0;
  subtract_nodes(later.stacks, std::move(earlier.stacks));
  subtract_series(later.series, earlier.series);
  subtract_activations(later.activations, earlier.activations);
  for_each_match(later.figures, earlier.figures, &Figure::name,
                 [](Figure& figure, const Figure& old) { take_from(figure.value, old.value); });
  const auto key = [](const FoldedTotal& total) { return std::tie(total.caller, total.callee); };
  for_each_match(later.folded, earlier.folded, key, [](FoldedTotal& total, const FoldedTotal& old) {
    take_from(total.calls, old.calls);
    take_from(total.inclusive, old.inclusive);
    take_from(total.self, old.self);
  });
  std::erase_if(later.folded, [&](const FoldedTotal& total) {
    return !is_exact || (total.calls | total.inclusive | total.self) == 0;
  });
  for (StackNode& node : later.stacks) {
    if (!is_exact && node.frame.module == kNoModule) node.frame = kLostFrames;
  }
  drop_idle_nodes(later);
  return is_exact;
}

// A thread may have been given another name between the snapshots.
Thread* find_thread(std::vector<Thread>& threads, const Thread& old) {
  const auto key = [](const Thread& thread) { return std::tie(thread.process, thread.id, thread.kind); };
  Thread* found = nullptr;
  for (Thread& thread : std::ranges::equal_range(threads, key(old), {}, key)) {
    if (thread.program == old.program && (found == nullptr || thread.name == old.name)) found = &thread;
  }
  return found;
}

// Returns false if the stacks of the result are not exact.
bool subtract_threads(std::vector<Thread>& later, std::vector<Thread>& earlier) {
  const auto is_missing = [&](const Thread& old) { return find_thread(later, old) == nullptr; };
  if (std::ranges::any_of(earlier, is_missing)) {
    sum_threads_by_name(later);
    sum_threads_by_name(earlier);
  }
  bool is_exact = true;
  for (Thread& old : earlier) {
    Thread* thread = find_thread(later, old);
    is_exact &= thread != nullptr && subtract_thread(*thread, old);
  }
  for (Thread& thread : later) {
    subtract_activations(thread.activations, {});
    std::erase_if(thread.figures, [](const Figure& figure) { return figure.is_greatest; });
  }
  return is_exact;
}

// Modules, threads and metrics: all that a region part has.
u64 subtract_counts(Profile& later, Profile& earlier, bool& are_stacks_exact) {
  align_modules(later, earlier);
  u64 owed = 0;
  for (ModuleId id = 0; id < later.modules.size(); id++)
    add_to(owed, subtract_module(later.modules[id], earlier.modules[id]));
  are_stacks_exact &= subtract_threads(later.threads, earlier.threads);
  for_each_match(later.metrics, earlier.metrics, &Metric::name,
                 [](Metric& metric, const Metric& old) { take_from(metric.samples, old.samples); });
  return owed;
}

void drop_peaks(Profile& profile) {
  for (const Metric& metric : std::vector(profile.metrics)) {
    if (!metric.is_peak) continue;
    for_each_series_list(profile, [&](std::vector<Series>& list) {
      std::erase_if(list, [&](const Series& series) { return series.metric == metric.name; });
    });
    const auto is_it = [&](const Metric& other) { return other.name == metric.name; };
    std::erase_if(profile.metrics, is_it);
    for (RegionPart& part : profile.region_parts) std::erase_if(part.counts.metrics, is_it);
  }
}

}  // namespace

u64 subtract_profile(Profile& later, Profile earlier) {
  bool are_stacks_exact = true;
  const u64 owed = subtract_counts(later, earlier, are_stacks_exact);
  for (RegionPart& old : earlier.region_parts) {
    const auto part = std::ranges::lower_bound(later.region_parts, old.regions, {}, &RegionPart::regions);
    if (part != later.region_parts.end() && part->regions == old.regions)
      subtract_counts(part->counts, old.counts, are_stacks_exact);
  }
  for_each_match(later.regions, earlier.regions, &Region::name,
                 [](Region& region, const Region& old) { subtract_activations(region.activations, old.activations); });
  for (Region& region : later.regions) subtract_activations(region.activations, {});
  const auto key = [](const Process& process) {
    return std::tie(process.id, process.parent, process.order, process.name);
  };
  for_each_match(later.processes, earlier.processes, key,
                 [](Process& process, const Process& old) { take_from(process.instructions, old.instructions); });
  for_each_match(later.recordings, earlier.recordings, &Run::id,
                 [](Run& run, const Run& old) { run.since = old.snapshot; });

  // An error in the earlier counts is an error in the difference.
  std::ranges::copy_if(earlier.gaps, std::back_inserter(later.gaps),
                       [](const Gap& gap) { return gap.kind == GapKind::cut_off || gap.kind == GapKind::unexplained; });
  if (owed > 0)
    later.gaps.push_back(
        {GapKind::unexplained, kNoModule, 0, "the earlier snapshot has instructions that the later one lacks", owed});
  if (!are_stacks_exact)
    later.gaps.push_back(
        {GapKind::stacks_lost, kNoModule, 0, "the two snapshots were folded differently; raise --max-nodes", 1});
  drop_peaks(later);
  drop_timeline(later);
  normalize(later);
  return owed;
}

}  // namespace tally
