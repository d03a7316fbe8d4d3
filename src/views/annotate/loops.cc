// Optimised code has loops with several entries, which dominators do not find. So a loop here is a strongly connected
// set of blocks, and its headers are those entered from outside it. Without the edges into the headers, what is still
// connected is an inner loop (Steensgaard's forest).
#include "views/annotate/loops.h"

#include <algorithm>

namespace tally::annotate {
namespace {

// Each level costs a pass over the blocks, and no one reads more marks than this.
constexpr u32 kMaxLoopDepth = 12;

using Graph = std::vector<std::vector<u32>>;

// Appends the unseen blocks that `root` reaches, each after all that it leads to.
void post_order(const Graph& graph, u32 root, std::vector<bool>& seen, std::vector<u32>& order) {
  if (seen[root]) return;
  seen[root] = true;
  for (std::vector<std::pair<u32, size_t>> path{{root, 0}}; !path.empty();) {
    auto& [block, visited] = path.back();
    if (visited == graph[block].size()) {
      order.push_back(block);
      path.pop_back();
    } else if (const u32 next = graph[block][visited++]; !seen[next]) {
      seen[next] = true;
      path.emplace_back(next, 0);
    }
  }
}

Graph reversed(const Graph& graph) {
  Graph result(graph.size());
  for (u32 from = 0; from < graph.size(); from++) {
    for (const u32 to : graph[from]) result[to].push_back(from);
  }
  return result;
}

// Kosaraju's algorithm. Each cycle's blocks are sorted.
std::vector<std::vector<u32>> cycles_of(const Graph& graph) {
  std::vector<bool> seen(graph.size());
  std::vector<u32> order;
  for (u32 block = 0; block < graph.size(); block++) post_order(graph, block, seen, order);
  const Graph backward = reversed(graph);
  seen.assign(graph.size(), false);
  std::vector<std::vector<u32>> cycles;
  std::ranges::reverse(order);
  for (const u32 root : order) {
    std::vector<u32> members;
    post_order(backward, root, seen, members);
    if (members.empty() || (members.size() == 1 && std::ranges::count(graph[root], root) == 0)) continue;
    std::ranges::sort(members);
    cycles.push_back(std::move(members));
  }
  return cycles;
}

}  // namespace

void mark_loops(std::vector<BasicBlock>& blocks) {
  if (blocks.empty()) return;
  Graph graph(blocks.size());
  for (u32 from = 0; from < blocks.size(); from++) {
    for (const Successor& to : blocks[from].successors) graph[from].push_back(to.block);
  }
  const Graph predecessors = reversed(graph);
  // A `switch` case that never ran seems to come from nowhere, and is no way into the loop around it.
  std::vector<bool> is_reached(blocks.size());
  std::vector<u32> unused;
  post_order(graph, 0, is_reached, unused);

  for (u32 depth = 1; depth <= kMaxLoopDepth; depth++) {
    const std::vector<std::vector<u32>> cycles = cycles_of(graph);
    if (cycles.empty()) return;
    for (const std::vector<u32>& cycle : cycles) {
      bool has_header = false;
      for (const u32 block : cycle) {
        blocks[block].loop_depth = depth;
        blocks[block].is_loop_header =
            block == 0 || std::ranges::any_of(predecessors[block], [&](u32 from) {
              return is_reached[from] == is_reached[block] && !std::ranges::binary_search(cycle, from);
            });
        has_header |= blocks[block].is_loop_header;
      }
      if (!has_header) blocks[cycle.front()].is_loop_header = true;
    }
    for (std::vector<u32>& successors : graph) {
      std::erase_if(successors, [&](u32 to) { return blocks[to].is_loop_header; });
    }
  }
}

}  // namespace tally::annotate
