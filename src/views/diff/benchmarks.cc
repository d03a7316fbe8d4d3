#include "views/diff/benchmarks.h"

#include <algorithm>
#include <set>

#include "base/support/saturate.h"
#include "profile/analysis/stack_exactness.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/names/function_filter.h"
#include "profile/names/names.h"

namespace tally::diff {
namespace {

// The functions that have one name, such as `f` and its clone `f.isra.0`. One may call another, so they are measured
// together, at their outermost frame.
struct Group {
  std::set<Frame> members;
  u64 value = 0;
  u64 calls = 0;
  u64 folded = 0;  // instructions that folding took from the members' inclusive counts
  u64 times_open = 0;
  bool meets_uncounted_code = false;
};

using GroupOf = std::map<Frame, Group*>;

void measure_thread(const Thread& thread, const std::string& metric, const std::vector<bool>& is_tracked,
                    const GroupOf& group_of) {
  const std::vector<StackNode>& nodes = thread.stacks;
  const std::vector<u64> inclusive = inclusive_values(nodes, node_values(thread, metric));
  const bool has_tracked = std::ranges::count(is_tracked, true) > 0;
  std::vector<u64> uncounted(nodes.size());
  for (size_t i = 0; i < nodes.size() && has_tracked; i++) {
    uncounted[i] = nodes[i].frame.module == kNoModule || is_tracked[nodes[i].frame.module] ? 1 : 0;
  }
  uncounted = inclusive_values(nodes, std::move(uncounted));
  const auto group_at = [&](Frame frame) {
    const auto found = group_of.find(frame);
    return found == group_of.end() ? nullptr : found->second;
  };
  const auto enter = [&](u32 node) {
    Group* group = group_at(nodes[node].frame);
    if (group == nullptr || group->times_open++ > 0) return;
    add_to(group->value, inclusive[node]);
    add_to(group->calls, nodes[node].calls);
    group->meets_uncounted_code |= uncounted[node] > 0;
  };
  walk_tree(nodes, enter, [&](u32 node) {
    if (Group* group = group_at(nodes[node].frame)) group->times_open--;
  });
  for (const FoldedTotal& total : thread.folded) {
    Group* group = total.caller.module == kNoModule && total.inclusive > 0 ? group_at(total.callee) : nullptr;
    if (group == nullptr) continue;
    add_to(group->folded, total.inclusive);
    add_to(group->calls, total.calls);
    group->meets_uncounted_code |= has_tracked;
  }
}

}  // namespace

BenchmarkCosts function_benchmarks(const Profile& profile, const std::vector<std::string>& globs,
                                   const std::string& metric, const Doubts& doubts, u64 missing) {
  const FunctionFilter filter(profile.modules, globs);
  std::map<std::string, Group> groups;
  GroupOf group_of;
  for (const CallTotal& total : stack_totals(profile, kInstructions)) {
    if (!filter.matches(profile, total.callee)) continue;
    const std::string_view symbol = frame_symbol(profile, total.callee);
    const std::string name = symbol.empty() ? frame_name(profile, total.callee) : comparable_name(symbol);
    if (!name.ends_with("@plt")) (group_of[total.callee] = &groups[name])->members.insert(total.callee);
  }
  std::vector<bool> is_tracked;
  is_tracked.reserve(profile.modules.size());
  for (const Module& module : profile.modules) is_tracked.push_back(doubts.is_tracked(module));
  for (const Thread& thread : profile.threads) measure_thread(thread, metric, is_tracked, group_of);

  add_to(missing, value_under_placeholders(profile, metric, [](Frame frame) { return frame == kLostFrames; }));
  const u64 all_folded = value_under_placeholders(profile, metric, [](Frame) { return true; });
  const Estimates estimates(profile);
  BenchmarkCosts costs;
  for (const auto& [name, group] : groups) {
    // Only instructions have folded totals, and those of two members may be the same instructions.
    const bool is_known = metric == kInstructions && group.members.size() == 1;
    const u64 unknown = is_known || group.folded == 0 ? 0 : (metric == kInstructions ? group.folded : all_folded);
    const u64 value = saturating_sum(group.value, is_known ? group.folded : 0);
    costs[name] = {doubts.of_stacks(value, group.meets_uncounted_code, saturating_sum(missing, unknown)), group.calls};
    if (std::ranges::any_of(group.members,
                            [&](Frame member) { return estimates.has(member, Estimate::inclusive, metric); }))
      doubts.add_inlining(costs[name].cost);
  }
  return costs;
}

BenchmarkCosts region_benchmarks(const Profile& profile, const std::string& metric, const Doubts& doubts) {
  std::set<std::string_view> meeting_uncounted_code;
  for (const RegionPart& part : profile.region_parts) {
    if (doubts.meets_uncounted_code(part.counts))
      meeting_uncounted_code.insert(part.regions.begin(), part.regions.end());
  }
  const std::vector<u64> values = region_values(profile, metric);
  const std::vector<u64> instructions = region_values(profile, kInstructions);
  BenchmarkCosts costs;
  for (size_t i = 0; i < values.size(); i++) {
    const Region& region = profile.regions[i];
    if (instructions[i] == 0 && region.activations.count == 0) continue;
    costs[region.name] = {doubts.of(values[i], meeting_uncounted_code.contains(region.name)), region.activations.count};
  }
  return costs;
}

}  // namespace tally::diff
