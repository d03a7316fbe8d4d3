#include "native/solve/stacks.h"

#include <cstring>
#include <utility>

#include "native/solve/solver.h"
#include "profile/model/query.h"
#include "profile/model/stack_builder.h"

namespace tally::solve {
namespace {

constexpr u32 kNodesPerGranule = TALLY_GRANULE / sizeof(abi::Node);

u32 index_of(u32 node_offset) { return (node_offset - TALLY_NODES) / sizeof(abi::Node); }

// Where a node of the arena went.
struct Place {
  u32 thread = kNoNode;
  u32 node = kNoNode;  // kNoNode for the runtime's root, whose children are the profile's roots
};

void add_weight(Thread& thread, u32 node, u64 weight) {
  if (weight == 0) return;
  if (node == kNoNode) {
    node = static_cast<u32>(thread.stacks.size());
    thread.stacks.emplace_back();
  }
  thread.stacks[node].self += weight;
}

// Frames repeat, and finding one takes two searches.
class FrameCache {
 public:
  explicit FrameCache(const ProcessModules& modules) : modules_(modules) {}

  Frame operator()(u32 id) {
    auto& [known, frame] = entries_[id % kSize];
    if (std::exchange(known, id) != id) frame = modules_.frame(id);
    return frame;
  }

 private:
  static constexpr size_t kSize = 4096;
  const ProcessModules& modules_;
  std::vector<std::pair<u32, Frame>> entries_{kSize};
};

u64 node_total(const std::vector<Thread>& threads) {
  u64 total = 0;
  for (const Thread& thread : threads) total += thread.stacks.size() + 1;
  return total;
}

std::vector<u64> inclusive_weights(const Thread& thread) {
  std::vector<u64> weights(thread.stacks.size());
  for (size_t i = weights.size(); i-- > 0;) {
    weights[i] += thread.stacks[i].self;
    if (thread.stacks[i].parent != kNoNode) weights[thread.stacks[i].parent] += weights[i];
  }
  return weights;
}

// A node that weighs no more than `threshold` becomes `root;[folded];frame`.
void add_folded(const Thread& thread, u64 threshold, StackBuilder& sum) {
  const std::vector<u64> weights = inclusive_weights(thread);
  std::vector<u32> places(thread.stacks.size());
  std::vector<u32> roots(thread.stacks.size());
  for (size_t i = 0; i < thread.stacks.size(); i++) {
    const StackNode& node = thread.stacks[i];
    if (node.parent == kNoNode) {
      roots[i] = places[i] = sum.child(kNoNode, node.frame);
    } else {
      roots[i] = roots[node.parent];
      places[i] = sum.child(weights[i] > threshold ? places[node.parent] : roots[i],
                            weights[i] > threshold ? node.frame : Frame());
      if (weights[i] <= threshold && node.frame != Frame()) places[i] = sum.child(places[i], node.frame);
    }
    sum[places[i]].calls += node.calls;
    sum[places[i]].self += node.self;
  }
}

}  // namespace

void read_stacks(const ArenaView& arena, const ProcessModules& modules, u32 pid, std::vector<Thread>& threads) {
  const abi::Arena& header = arena.header();
  u32 count = std::min(header.nodes, (TALLY_WINDOW - TALLY_NODES) / static_cast<u32>(sizeof(abi::Node)));
  for (u32 first = 0; first < count; first += kNodesPerGranule) {
    if (!arena.is_mapped(TALLY_NODES + first * sizeof(abi::Node))) count = first;
  }
  const size_t first_thread = threads.size();
  std::vector<Place> places(count);
  std::vector<u32> open_nodes;
  for (u32 offset = header.last_thread, bound = TALLY_WINDOW;
       offset != 0 && offset < bound && arena.is_mapped(offset);) {
    const auto record = arena.read<abi::ThreadRecord>(offset);
    bound = std::exchange(offset, record.previous);
    if (index_of(record.root) >= count) continue;
    places[index_of(record.root)].thread = static_cast<u32>(threads.size());
    threads.push_back(
        {.process = pid, .id = record.tid, .name = {record.name, strnlen(record.name, sizeof record.name)}});
    open_nodes.push_back(record.open_node != 0 ? record.open_node : header.node);
  }
  if (open_nodes.size() == 1) threads.back().stacks.reserve(count + 1);

  FrameCache frame_of(modules);
  const abi::Node* nodes = nullptr;
  for (u32 i = 0; i < count; i++) {
    if (i % kNodesPerGranule == 0)
      nodes =
          reinterpret_cast<const abi::Node*>(arena.bytes(TALLY_NODES + i * sizeof(abi::Node), TALLY_GRANULE).data());
    const abi::Node& node = nodes[i % kNodesPerGranule];
    Place& place = places[i];
    if (const u32 parent = index_of(node.parent);
        place.thread == kNoNode && parent < i && places[parent].thread != kNoNode) {
      std::vector<StackNode>& stacks = threads[places[parent].thread].stacks;
      place = {places[parent].thread, static_cast<u32>(stacks.size())};
      stacks.push_back({frame_of(node.frame), places[parent].node, node.calls});
    }
    const auto self = static_cast<i64>(node.self + (index_of(header.node) == i ? header.clock : 0));
    if (place.thread != kNoNode) add_weight(threads[place.thread], place.node, std::max<i64>(self, 0));
  }
  for (size_t i = 0; i < open_nodes.size(); i++) {
    const u32 open = index_of(open_nodes[i]);
    if (open < count && places[open].thread == first_thread + i)
      threads[first_thread + i].open_node = places[open].node;
  }
}

u64 bound_stacks(std::vector<Thread>& threads, u64 max_nodes) {
  if (node_total(threads) <= 3 * max_nodes + 16'384) return 0;
  std::vector<u64> weights;
  for (const Thread& thread : threads) {
    for (const u64 weight : inclusive_weights(thread)) weights.push_back(weight);
  }
  const auto lightest_kept = weights.begin() + static_cast<ptrdiff_t>(std::min<u64>(max_nodes / 2, weights.size()));
  std::nth_element(weights.begin(), lightest_kept, weights.end(), std::greater());
  const u64 threshold = lightest_kept != weights.end() ? *lightest_kept : 0;
  std::map<std::string, StackBuilder> by_name;
  for (const Thread& thread : threads) add_folded(thread, threshold, by_name[thread.name]);
  threads.clear();
  for (auto& [name, sum] : by_name) threads.push_back({.name = name, .stacks = sum.release()});
  return 1;
}

void list_framed_functions(Profile& profile, std::span<const Frame> more_frames,
                           std::span<const ModuleReadings> modules) {
  std::vector<Frame> frames(more_frames.begin(), more_frames.end());
  for (const Thread& thread : profile.threads) {
    for (const StackNode& node : thread.stacks) {
      if (node.self == 0 || &node - thread.stacks.data() == thread.open_node) frames.push_back(node.frame);
    }
  }
  std::ranges::sort(frames);
  frames.erase(std::unique(frames.begin(), frames.end()), frames.end());
  for (const Frame frame : frames) {
    if (frame.module == kNoModule) continue;
    const abi::Graph& graph = *modules[frame.module].graph;
    const u32 function =
        graph.functions.count_up_to(&abi::Function::address, static_cast<u32>(frame.address - graph.link_base)) - 1;
    profile.modules[frame.module].functions.push_back(function_row(graph, function));
  }
}

u64 balance_stacks(Profile& profile) {
  if (profile.threads.empty()) return 0;
  const u64 wanted = instruction_total(profile);
  u64 found = 0;
  for (const Thread& thread : profile.threads) found += instruction_total(thread);
  if (found <= wanted) {
    add_weight(profile.threads.front(), kNoNode, wanted - found);
    return wanted - found;
  }
  // The open frames are where it went wrong, if they have enough.
  u64 excess = found - wanted;
  const auto take = [&](StackNode& node) {
    const u64 taken = std::min(excess, node.self);
    node.self -= taken;
    excess -= taken;
  };
  for (Thread& thread : profile.threads) {
    if (thread.open_node != kNoNode) take(thread.stacks[thread.open_node]);
  }
  for (Thread& thread : profile.threads) {
    for (size_t i = thread.stacks.size(); excess > 0 && i-- > 0;) take(thread.stacks[i]);
  }
  return found - wanted;
}

}  // namespace tally::solve
