// Where the stacks do not say which instruction made a call, the edges say how often each site called. The exact total
// of a caller and callee is then split among the sites by those counts.
#include "views/exports/call_sites.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "base/support/saturate.h"
#include "profile/analysis/call_edges.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"

namespace tally::exports {
namespace {

// A search along tail calls stops at this many functions; its calls then go to the caller's first instruction.
constexpr size_t kMaxTailCallees = 256;

struct Cost {
  u64 calls = 0;
  std::vector<u64> inclusive;
};

struct Arc {
  Frame caller;
  Frame callee;
  u64 site = 0;  // 0 if it is not known

  auto operator<=>(const Arc&) const = default;
};

bool is_folded(Frame frame) { return frame == kFoldedCalls || frame == kFoldedMiddle; }

class Arcs {
 public:
  Arcs(const Profile& profile, const std::vector<std::string>& metrics, const std::function<bool(Frame)>& is_wanted)
      : profile_(profile), metrics_(metrics), is_wanted_(is_wanted) {
    const Thread tree = merged_thread(profile, Sites::keep);
    add_tree(tree);
    add_what_the_tree_lacks(tree.folded);
  }

  const std::map<Arc, Cost>& all() const { return arcs_; }

 private:
  Cost& cost_of(const Arc& arc) {
    return arcs_.try_emplace(arc, Cost{0, std::vector<u64>(metrics_.size())}).first->second;
  }

  void add_tree(const Thread& tree) {
    const std::vector<StackNode>& nodes = tree.stacks;
    std::map<Frame, u32> times_open;
    std::vector<Cost*> charged(nodes.size());
    std::vector<bool> touches_folded(nodes.size());
    const auto enter = [&](u32 index) {
      const StackNode& node = nodes[index];
      const bool is_outermost = times_open[node.frame]++ == 0;
      if (node.parent == kNoNode || !is_wanted_(nodes[node.parent].frame)) return;
      const Frame caller = nodes[node.parent].frame;
      Cost& cost = cost_of({caller, node.frame, node.site});
      touches_folded[index] = is_folded(caller) || is_folded(node.frame);
      if (!touches_folded[index]) add_to(cost.calls, node.calls);
      if (is_outermost) charged[index] = &cost;
    };
    walk_tree(nodes, enter, [&](u32 index) { times_open[nodes[index].frame]--; });
    for (size_t metric = 0; metric < metrics_.size(); metric++) {
      const std::vector<u64> inclusive = inclusive_values(nodes, node_values(tree, metrics_[metric]));
      // The folded totals hold these instructions under their true callers and callees, but no other metric.
      const bool has_folded_totals = metrics_[metric] == kInstructions;
      for (size_t i = 0; i < nodes.size(); i++) {
        if (charged[i] == nullptr || (touches_folded[i] && has_folded_totals)) continue;
        add_to(charged[i]->inclusive[metric], inclusive[i]);
      }
    }
    std::erase_if(arcs_, [](const auto& entry) {
      const auto& [arc, cost] = entry;
      return (is_folded(arc.caller) || is_folded(arc.callee)) && std::ranges::max(cost.inclusive) == 0;
    });
  }

  // For each function, what its total exceeds the arcs into it by.
  std::map<Frame, Cost> shortfalls() const {
    std::map<Frame, Cost> rest;
    for (size_t metric = 0; metric < metrics_.size(); metric++) {
      for (const CallTotal& total : stack_totals(profile_, metrics_[metric])) {
        if (total.callee.module == kNoModule) continue;
        rest.try_emplace(total.callee, Cost{total.calls}).first->second.inclusive.resize(metrics_.size());
        rest[total.callee].inclusive[metric] = total.inclusive;
      }
    }
    for (const auto& [arc, cost] : arcs_) {
      const auto found = rest.find(arc.callee);
      if (found == rest.end()) continue;
      Cost& left = found->second;
      left.calls -= std::min(left.calls, cost.calls);
      for (size_t i = 0; i < metrics_.size(); i++) left.inclusive[i] -= std::min(left.inclusive[i], cost.inclusive[i]);
    }
    return rest;
  }

  void add_what_the_tree_lacks(const std::vector<FoldedTotal>& folded) {
    std::map<Frame, Cost> rest = shortfalls();
    const size_t instructions = std::ranges::find(metrics_, kInstructions) - metrics_.begin();
    for (const FoldedTotal& pair : folded) {
      if (pair.caller.module == kNoModule || !is_wanted_(pair.caller) || !rest.contains(pair.callee)) continue;
      Cost& left = rest[pair.callee];
      Cost& cost = cost_of({pair.caller, pair.callee});
      const u64 inclusive = pair.caller == pair.callee ? 0 : std::min(pair.inclusive, left.inclusive[instructions]);
      add_to(cost.calls, pair.calls);
      add_to(cost.inclusive[instructions], inclusive);
      left.calls -= std::min(left.calls, pair.calls);
      left.inclusive[instructions] -= inclusive;
    }
    // For a function that no arc leads to, readers add up its own cost and that of its calls, which is right.
    std::map<Arc, Cost> from_outside;
    for (const auto& [arc, cost] : arcs_) {
      const auto left = rest.find(arc.callee);
      if (left == rest.end() || std::ranges::max(left->second.inclusive) == 0) continue;
      from_outside.try_emplace({kOutside, arc.callee}, left->second);
    }
    arcs_.merge(from_outside);
  }

  const Profile& profile_;
  const std::vector<std::string>& metrics_;
  const std::function<bool(Frame)>& is_wanted_;
  std::map<Arc, Cost> arcs_;
};

class SiteFinder {
 public:
  // In old stacks, a function that makes a tail call is not the caller of its target.
  SiteFinder(const std::vector<CallEdge>& edges, bool has_old_stacks)
      : edges_(edges), has_old_stacks_(has_old_stacks) {}

  // The calls in `caller` that lead to `callee`, at once or through jumps, as with a PLT stub.
  std::vector<const CallEdge*> sites(Frame caller, Frame callee) {
    if (std::exchange(caller_, caller) != caller) {
      by_callee_.clear();
      for (const CallEdge& edge : edges_from(caller)) {
        if (edge.is_tail_call && has_old_stacks_) continue;
        for (const Frame reached : reached_from(edge.callee)) by_callee_[reached].push_back(&edge);
      }
    }
    return by_callee_[callee];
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
  bool has_old_stacks_;
  std::map<Frame, std::vector<Frame>> reached_;
  Frame caller_;
  std::map<Frame, std::vector<const CallEdge*>> by_callee_;  // of caller_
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
    CallSite site{edge->site, callee, share(cost.calls, count, weight)};
    for (u64& left : cost.inclusive) left -= site.inclusive.emplace_back(share(left, site.calls, cost.calls));
    cost.calls -= site.calls;
    weight -= count;
    if (site.calls > 0) sites.push_back(std::move(site));
  }
}

}  // namespace

std::map<Frame, std::vector<CallSite>> call_sites(const Profile& profile, const std::vector<std::string>& metrics,
                                                  const std::function<bool(Frame)>& is_wanted) {
  const std::vector<CallEdge> edges = call_edges(profile);
  std::map<Frame, std::vector<CallSite>> sites;
  if (!has_stacks(profile)) {
    for (const CallEdge& edge : edges) {
      if (is_wanted(edge.caller))
        sites[edge.caller].push_back({edge.site, edge.callee, edge.count, std::vector<u64>(metrics.size())});
    }
    return sites;
  }
  SiteFinder finder(edges, has_gap(profile, GapKind::old_stacks));
  const Arcs arcs(profile, metrics, is_wanted);
  for (auto [arc, cost] : arcs.all()) {
    cost.calls = std::max<u64>(cost.calls, 1);  // a forked child inherits frames that were called before it began
    std::vector<const CallEdge*> candidates =
        arc.site == 0 ? finder.sites(arc.caller, arc.callee) : std::vector<const CallEdge*>();
    if (candidates.empty()) {
      const u64 start = arc.caller.module == kNoModule ? 0 : arc.caller.address;
      sites[arc.caller].push_back(
          {arc.site != 0 ? arc.site : start, arc.callee, cost.calls, std::move(cost.inclusive)});
    } else {
      split(std::move(cost), arc.callee, std::move(candidates), sites[arc.caller]);
    }
  }
  return sites;
}

}  // namespace tally::exports
