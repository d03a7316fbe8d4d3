// Each host has a pool of what its instructions did, by inline path, and each of its nodes draws its value from that
// pool. So both the nodes' sums and the inlined functions' totals stay exact, whatever is drawn.
//
// A node draws from every path in proportion. In a compiler's tree of millions of nodes, that would add tens of nodes
// for each. There, a light node draws all from one path, which is picked by its weight.
#include "views/source/inlined_stacks.h"

#include <algorithm>

#include "base/support/huge_pages.h"
#include "base/support/saturate.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"

namespace tally::source {
namespace {

using Wide = unsigned __int128;

// In a larger tree, at most this many nodes draw from every path.
constexpr u64 kMaxSpreadNodes = 1 << 14;

}  // namespace

// StackBuilder would wait for memory at each of millions of nodes. Here the children that are looked for were made a
// moment ago, so a list finds them sooner. A search is bounded, and normalize() merges any twins that this leaves.
class InlinedStacks::Tree {
 public:
  explicit Tree(size_t expected) {
    reserve_in_huge_pages(nodes_, expected);
    reserve_in_huge_pages(links_, expected);
  }

  u32 child(u32 parent, Frame frame) {
    constexpr size_t kMaxSteps = 64;
    u32& newest = parent == kNoNode ? newest_root_ : links_[parent].newest_child;
    size_t steps = 0;
    for (u32 node = newest; node != kNoNode && steps++ < kMaxSteps; node = links_[node].older_sibling) {
      if (nodes_[node].frame == frame) return node;
    }
    const auto node = static_cast<u32>(nodes_.size());
    const u32 older = std::exchange(newest, node);
    nodes_.push_back({frame, parent});
    links_.push_back({kNoNode, older});
    return node;
  }

  StackNode& operator[](u32 node) { return nodes_[node]; }
  std::vector<StackNode> release() { return std::move(nodes_); }

 private:
  struct Links {
    u32 newest_child;
    u32 older_sibling;
  };

  std::vector<StackNode> nodes_;
  std::vector<Links> links_;
  u32 newest_root_ = kNoNode;
};

InlinedStacks::InlinedStacks(Positions& positions, InlinePaths& paths) : positions_(positions), paths_(paths) {
  const Profile& profile = positions.profile();
  find_hosts();
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    fill(instructions_, id, address_values(profile.modules[id], kInstructions));
    for (const Series& series : profile.modules[id].series) {
      if (!std::ranges::find(profile.metrics, series.metric, &Metric::name)->is_per_function)
        fill(series_[{series.metric, series.system_call}], id, series.rows);
    }
  }
  size_t node_count = 0;
  for (const Thread& thread : profile.threads) node_count += thread.stacks.size();
  const auto set_limit = [&](Pools& pools) {
    for (const Pool& pool : pools.of_host)
      pools.least_to_spread += node_count > kMaxSpreadNodes ? pool.total / kMaxSpreadNodes + 1 : 0;
  };
  set_limit(instructions_);
  for (auto& [key, pools] : series_) set_limit(pools);
  first_node_of_host_.resize(hosts_.size());
}

void InlinedStacks::find_hosts() {
  const std::vector<Module>& modules = positions_.profile().modules;
  std::map<Frame, std::vector<u32>> paths_of;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!paths_.has_inlined_code(id)) continue;
    const Function* function = nullptr;
    std::vector<u32>* list = nullptr;
    for (const Series::Row& row : address_values(modules[id], kInstructions)) {
      if (const Function* next = function_at(modules[id], row.place); std::exchange(function, next) != next)
        list = &paths_of[positions_.frame_of(id, *function)];
      const u32 path = paths_.at({id, row.place});
      if (list->empty() || list->back() != path) list->push_back(path);
    }
  }
  for (auto& [frame, list] : paths_of) {
    sort_as_set(list);
    if (list.front() == kNoNode) continue;
    host_index_.intern(frame);
    hosts_.push_back({frame, std::move(list)});
  }
}

void InlinedStacks::fill(Pools& pools, ModuleId module, std::span<const Series::Row> rows) {
  pools.of_host.resize(hosts_.size());
  if (!paths_.has_inlined_code(module)) return;
  const Function* function = nullptr;
  u32 host = kNone;
  for (const auto [address, value] : rows) {
    const Function* next = function_at(positions_.profile().modules[module], address);
    if (std::exchange(function, next) != next) host = host_of(positions_.frame_of(module, *function));
    if (host == kNone) continue;
    const std::vector<u32>& paths = hosts_[host].paths;
    const u32 wanted = paths_.at({module, address});
    const auto path = std::ranges::lower_bound(paths, wanted);
    Pool& pool = pools.of_host[host];
    if (path == paths.end() || *path != wanted || saturating_sum(pool.total, value) == kMaxCount) continue;
    pool.left.resize(paths.size());
    pool.left[path - paths.begin()] += value;
    pool.total += value;
  }
}

// What the pool cannot give stays with the host's own code.
const InlinedStacks::Shares& InlinedStacks::take(Pools& pools, u32 host, u64 value) {
  shares_.clear();
  Pool none;
  Pool& pool = host < pools.of_host.size() ? pools.of_host[host] : none;
  if (value > pool.total) shares_.emplace_back(kNoNode, value - pool.total);
  value = std::min(value, pool.total);
  const auto draw = [&](size_t i, u64 amount) {
    if (amount > 0) shares_.emplace_back(hosts_[host].paths[i], amount);
    pool.left[i] -= amount;
    pool.total -= amount;
    value -= amount;
  };
  if (value >= pools.least_to_spread) {
    u64 weight = pool.total;
    for (size_t i = 0; value > 0; i++) {
      const u64 left = pool.left[i];
      draw(i, static_cast<u64>(Wide{value} * left / weight));
      weight -= left;
    }
  }
  while (value > 0) {
    // Multiples of the golden ratio cover an interval evenly.
    constexpr u64 kGoldenRatio = 0x9e3779b97f4a7c15;
    u64 place = static_cast<u64>(Wide{++draws_ * kGoldenRatio} * pool.total >> 64);
    size_t i = 0;
    for (; place >= pool.left[i]; i++) place -= pool.left[i];
    draw(i, std::min(value, pool.left[i]));
  }
  return shares_;
}

u32 InlinedStacks::descend(Tree& tree, u32 node, u32 path) {
  for (; path != kNoNode; path = paths_[path].parent) pending_.push_back(path);
  for (; !pending_.empty(); pending_.pop_back()) node = tree.child(node, paths_[pending_.back()].frame);
  return node;
}

void InlinedStacks::note_value(u32 host, u32 node) {
  if (host == kNone) return;
  const u64 place = thread_number_ << 32 | node;
  u64& first = first_node_of_host_[host];
  if (first == 0) first = place;
  hosts_[host].is_on_stacks = true;
  hosts_[host].is_on_many_paths |= first != place;
}

Thread InlinedStacks::expand(const Thread& thread) {
  thread_number_++;
  Tree tree(2 * thread.stacks.size());
  std::vector<u32> new_index(thread.stacks.size());
  for (size_t i = 0; i < new_index.size(); i++) {
    const StackNode& node = thread.stacks[i];
    u32 parent = node.parent == kNoNode ? kNoNode : new_index[node.parent];
    if (parent != kNoNode && node.site != 0)
      parent = descend(tree, parent, paths_.at({thread.stacks[node.parent].frame.module, node.site}));
    new_index[i] = tree.child(parent, node.frame);
    add_to(tree[new_index[i]].calls, node.calls);
    if (node.self == 0) continue;
    const u32 host = host_of(node.frame);
    if (host == kNone) {
      add_to(tree[new_index[i]].self, node.self);
      continue;
    }
    note_value(host, new_index[i]);
    for (const auto& [path, value] : take(instructions_, host, node.self))
      add_to(tree[descend(tree, new_index[i], path)].self, value);
  }

  Thread result{thread.process, thread.id, thread.kind,   thread.name,   {}, kNoNode, thread.activations,
                thread.program, {},        thread.folded, thread.figures};
  if (thread.open_node != kNoNode) result.open_node = new_index[thread.open_node];
  for (const Series& series : thread.series) {
    Pools& pools = series_[{series.metric, series.system_call}];
    std::vector<Series::Row>& rows = series_of(result.series, series.metric, series.system_call).rows;
    for (const Series::Row& row : series.rows) {
      const u32 host = host_of(thread.stacks[row.place].frame);
      note_value(host, new_index[row.place]);
      for (const auto& [path, value] : take(pools, host, row.value))
        rows.push_back({descend(tree, new_index[row.place], path), value});
    }
  }
  expand_folded_totals(result.folded);
  result.stacks = tree.release();
  return result;
}

void InlinedStacks::expand_folded_totals(std::vector<FoldedTotal>& totals) {
  std::vector<FoldedTotal> added;
  for (FoldedTotal& total : totals) {
    const u32 host = total.caller.module == kNoModule && total.self > 0 ? host_of(total.callee) : kNone;
    if (host == kNone) continue;
    note_value(host, kNoNode);
    for (const auto& [innermost, value] : take(instructions_, host, total.self)) {
      for (u32 path = innermost; path != kNoNode; path = paths_[path].parent) {
        const StackNode& node = paths_[path];
        const u64 self = path == innermost ? value : 0;
        bool is_outermost = node.frame != total.callee;
        for (u32 outer = node.parent; outer != kNoNode; outer = paths_[outer].parent)
          is_outermost &= paths_[outer].frame != node.frame;
        added.push_back({{}, node.frame, 0, is_outermost ? value : 0, self});
        added.push_back(
            {node.parent == kNoNode ? total.callee : paths_[node.parent].frame, node.frame, 0, value, self});
        total.self -= self;
      }
    }
  }
  move_rows(totals, added);
}

}  // namespace tally::source
