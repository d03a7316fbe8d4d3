#include "views/exports/call_sites.h"

#include <algorithm>

#include "base/support/saturate.h"
#include "profile/analysis/call_edges.h"
#include "profile/analysis/stacks.h"
#include "profile/model/query.h"

namespace tally::exports {
namespace {

// A search along tail calls stops at this many functions; its calls then go to the caller's first instruction.
constexpr size_t kMaxTailCallees = 256;

struct Cost {
  u64 calls = 0;
  u64 inclusive = 0;
};

using Arcs = std::map<Frame, std::map<Frame, Cost>>;

// Unlike call_arcs(), this counts only a callee's outermost frames, because readers sum a function's incoming arcs.
Arcs outermost_arcs(const Profile& profile) {
  const std::vector<StackNode> nodes = merged_stacks(profile);
  const std::vector<u64> inclusive = inclusive_weights(nodes);
  std::map<Frame, u32> open_frames;
  Arcs arcs;
  const auto enter = [&](u32 index) {
    const StackNode& node = nodes[index];
    const bool is_outermost = open_frames[node.frame]++ == 0;
    if (node.parent == kNoNode) return;
    Cost& cost = arcs[nodes[node.parent].frame][node.frame];
    add_to(cost.calls, node.calls);
    if (is_outermost) add_to(cost.inclusive, inclusive[index]);
  };
  walk_tree(nodes, enter, [&](u32 index) { open_frames[nodes[index].frame]--; });
  return arcs;
}

class SiteFinder {
 public:
  explicit SiteFinder(const std::vector<CallEdge>& edges) : edges_(edges) {}

  // For each callee, the calls in `caller` that lead to it, at once or through tail calls as with a PLT stub.
  std::map<Frame, std::vector<const CallEdge*>> sites_by_callee(Frame caller) {
    std::map<Frame, std::vector<const CallEdge*>> sites;
    for (const CallEdge& edge : edges_from(caller)) {
      if (edge.is_tail_call) continue;
      for (const Frame callee : reached_from(edge.callee)) sites[callee].push_back(&edge);
    }
    return sites;
  }

 private:
  std::span<const CallEdge> edges_from(Frame caller) const {
    return std::ranges::equal_range(edges_, caller, {}, &CallEdge::caller);
  }

  const std::vector<Frame>& reached_from(Frame start) {
    std::vector<Frame>& reached = reached_[start];
    if (!reached.empty()) return reached;
    reached.push_back(start);
    for (size_t i = 0; i < reached.size() && reached.size() < kMaxTailCallees; i++) {
      for (const CallEdge& edge : edges_from(reached[i])) {
        if (edge.is_tail_call && std::ranges::count(reached, edge.callee) == 0) reached.push_back(edge.callee);
      }
    }
    return reached;
  }

  const std::vector<CallEdge>& edges_;
  std::map<Frame, std::vector<Frame>> reached_;
};

u64 share(u64 amount, u64 part, u64 whole) {
  return whole == 0 ? amount : static_cast<u64>(static_cast<__uint128_t>(amount) * part / whole);
}

// Each site takes its share of what is left, so nothing is lost to rounding.
void split(Cost cost, Frame callee, std::vector<const CallEdge*> edges, std::vector<CallSite>& sites) {
  u64 direct_calls = 0;
  for (const CallEdge* edge : edges) add_to(direct_calls, edge->callee == callee ? edge->count : 0);
  if (direct_calls >= cost.calls) std::erase_if(edges, [&](const CallEdge* edge) { return edge->callee != callee; });
  u64 weight = 0;
  for (const CallEdge* edge : edges) add_to(weight, edge->count);
  for (const CallEdge* edge : edges) {
    const u64 count = std::min(edge->count, weight);
    const u64 calls = share(cost.calls, count, weight);
    const u64 inclusive = share(cost.inclusive, calls, cost.calls);
    if (calls > 0) sites.push_back({edge->site, callee, calls, inclusive});
    cost = {cost.calls - calls, cost.inclusive - inclusive};
    weight -= count;
  }
}

}  // namespace

std::map<Frame, std::vector<CallSite>> call_sites(const Profile& profile) {
  const std::vector<CallEdge> edges = call_edges(profile);
  std::map<Frame, std::vector<CallSite>> sites;
  if (!has_stacks(profile)) {
    for (const CallEdge& edge : edges) sites[edge.caller].push_back({edge.site, edge.callee, edge.count});
    return sites;
  }
  SiteFinder finder(edges);
  for (const auto& [caller, callees] : outermost_arcs(profile)) {
    auto candidates = finder.sites_by_callee(caller);
    for (auto [callee, cost] : callees) {
      cost.calls = std::max<u64>(cost.calls, 1);  // a frame that a forked child inherited was called before it began
      if (candidates[callee].empty()) {
        sites[caller].push_back({caller.address, callee, cost.calls, cost.inclusive});
      } else {
        split(cost, callee, std::move(candidates[callee]), sites[caller]);
      }
    }
  }
  return sites;
}

}  // namespace tally::exports
