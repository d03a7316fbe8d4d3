#include "qemu/record/threads.h"

#include <algorithm>
#include <filesystem>

#include "qemu/record/thread_names.h"

namespace tally::guest {
namespace {

// Runs that are still open have no cost yet, but the mean includes what they have run so far.
Activations activations_of(const ContextFigures& runs, u64 weight) {
  if (runs.started == 0) return {};
  const u64 open = runs.started - runs.finished;
  const u64 mean = weight / runs.started;
  const u64 open_mean = open > 0 && weight > runs.total ? (weight - runs.total + open - 1) / open : 0;
  return {runs.started, runs.finished > 0 ? std::min(runs.least, mean) : mean, std::max(runs.greatest, open_mean)};
}

std::vector<Figure> figures_of(GuestProcess& process, const ContextRow& context) {
  const ContextFigures& counted = context.figures;
  const bool is_task = context.kind == ThreadKind::task || context.kind == ThreadKind::fiber;
  const bool is_scheduler = context.kind == ThreadKind::thread && context.function != kNone;
  std::vector<Figure> figures;
  if (!is_scheduler) figures.push_back({"stack_bytes", context.stack_bytes, true});
  if (is_task) figures.push_back({"switches", counted.switches});
  if (counted.migrations > 0) figures.push_back({"migrations", counted.migrations});
  if (counted.faults > 0) figures.push_back({"faults", counted.faults, false, process.place_of(counted.last_fault)});
  if (process.status().is_user_mode) return figures;
  figures.push_back({"cpu", context.cpu, true});
  if (counted.sleeps > 0) figures.push_back({"sleeps", counted.sleeps});
  if (counted.sleeps > 0 && process.status().knows_sleep_time) figures.push_back({"sleep_ns", counted.sleep_ns});
  if (counted.longest_masked > 0) {
    figures.push_back({"longest_masked", counted.longest_masked, true, process.place_of(counted.masked_at)});
  }
  return figures;
}

// Returns the place of each node in its thread.
std::vector<u32> add_stacks(GuestProcess& process, const Snapshot& snapshot, std::vector<Thread>& threads) {
  std::vector<u32> places;
  for (const NodeRow& node : snapshot.nodes) {
    std::vector<StackNode>& stacks = threads[node.context].stacks;
    places.push_back(static_cast<u32>(stacks.size()));
    StackNode& added = stacks.emplace_back(StackNode{process.frame_of(node.function), kNoNode, node.calls, node.self});
    if (node.parent == kNone) continue;
    added.parent = places[node.parent];
    if (node.site >= snapshot.edges.size()) continue;
    const Frame site = process.place_of(snapshot.edges[node.site].from);
    if (site.module == stacks[added.parent].frame.module) added.site = site.address;
  }
  return places;
}

}  // namespace

std::vector<Thread> threads_of(GuestProcess& process, const Snapshot& snapshot, const ModuleList& modules) {
  std::vector<Thread> threads(snapshot.contexts.size());
  const std::vector<u32> places = add_stacks(process, snapshot, threads);
  std::vector<u32> open_nodes;
  open_nodes.reserve(threads.size());
  for (const ContextRow& context : snapshot.contexts) open_nodes.push_back(context.open_node);
  for (const Snapshot::Cpu& cpu : snapshot.cpus) open_nodes[snapshot.nodes[cpu.node].context] = cpu.node;

  const std::string program = std::filesystem::path(modules.program().path).filename();
  const std::vector<std::string> names = names_of_contexts(process, snapshot, open_nodes, modules);
  const Status& status = process.status();
  for (size_t i = 0; i < threads.size(); i++) {
    const ContextRow& context = snapshot.contexts[i];
    Thread& thread = threads[i];
    // Each core has its own start-up code and interrupts, while tasks belong to the whole system.
    thread.process = status.is_user_mode ? status.process : context.kind == ThreadKind::task ? 0 : context.cpu;
    thread.id = context.id;
    thread.kind = context.kind;
    thread.name = names[i].empty() ? (status.is_user_mode ? program : "startup") : names[i];
    thread.program = program;
    u64 weight = 0;
    for (const StackNode& node : thread.stacks) weight += node.self;
    if (weight == 0) thread.stacks.clear();
    if (open_nodes[i] < places.size()) thread.open_node = places[open_nodes[i]];
    thread.activations = activations_of(context.figures, weight);
    thread.figures = figures_of(process, context);
  }
  return threads;
}

}  // namespace tally::guest
