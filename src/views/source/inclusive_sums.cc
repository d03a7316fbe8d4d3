#include "views/source/inclusive_sums.h"

#include <algorithm>
#include <utility>

#include "base/support/saturate.h"
#include "profile/analysis/call_edges.h"
#include "profile/analysis/stack_exactness.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"

namespace tally::source {

InclusiveSums::InclusiveSums(Positions& positions, Labels labels)
    : positions_(positions), profile_(positions.profile()), labels_(std::move(labels)) {
  index_stacks();
  find_unknown_calls();
  for (const u32 label : label_lists_) {
    if (label >= is_on_stacks_.size()) is_on_stacks_.resize(label + 1);
    is_on_stacks_[label] = true;
  }
}

bool InclusiveSums::has_unknown_sites(Frame function) const {
  const u32 host = host_index_.find(function);
  return host != FrameIndex::kAbsent && hosts_[host].has_unknown_sites;
}

InclusiveSums::Range InclusiveSums::add_range(const std::function<void(Frame, std::vector<u32>&)>& labels_of,
                                              Frame frame) {
  const auto first = static_cast<u32>(label_lists_.size());
  if (labels_of && frame.module != kNoModule) labels_of(frame, label_lists_);
  return {first, static_cast<u32>(label_lists_.size())};
}

u32 InclusiveSums::host_id(Frame function) {
  const u32 id = host_index_.intern(function);
  if (id == hosts_.size()) hosts_.push_back({add_range(labels_.of_frame, function)});
  return id;
}

u32 InclusiveSums::site_id(Frame instruction) {
  const u32 id = site_index_.intern(instruction);
  if (id == sites_.size()) sites_.push_back(add_range(labels_.of_instruction, instruction));
  return id;
}

void InclusiveSums::index_stacks() {
  for (const Thread& thread : profile_.threads) {
    std::vector<Node>& nodes = nodes_.emplace_back(thread.stacks.size());
    for (size_t i = 0; i < nodes.size(); i++) {
      const StackNode& node = thread.stacks[i];
      nodes[i].host = host_id(node.frame);
      if (node.parent == kNoNode) continue;
      if (node.site == 0) {
        hosts_[nodes[node.parent].host].has_unknown_sites = true;
      } else {
        nodes[i].site = site_id({thread.stacks[node.parent].frame.module, node.site});
      }
    }
    for (const FoldedTotal& total : thread.folded) {
      host_id(total.callee);
      if (total.caller.module != kNoModule) hosts_[host_id(total.caller)].has_unknown_sites = true;
    }
  }
}

// Any call instruction of such a function may have made those calls.
void InclusiveSums::find_unknown_calls() {
  const bool has_lost_frames = !StackExactness(profile_).has_all_frames();
  if (!has_lost_frames && std::ranges::none_of(hosts_, &Host::has_unknown_sites)) return;
  const auto frame_of = [&](Frame listed) {
    return positions_.frame_of(listed.module, *function_starting_at(profile_.modules[listed.module], listed.address));
  };
  for (const CallEdge& edge : call_edges(profile_)) {
    const Frame caller = frame_of(edge.caller);
    if (!has_lost_frames && !has_unknown_sites(caller)) continue;
    if (edge.is_tail_call && frame_of(edge.callee) == caller) continue;
    const Range range = sites_[site_id({edge.caller.module, edge.site})];
    for (u32 i = range.first; i < range.end; i++) with_unknown_calls_.push_back(label_lists_[i]);
  }
}

std::vector<InclusiveSum> InclusiveSums::of(const Metric& metric) {
  std::vector<InclusiveSum> sums(is_on_stacks_.size());
  const std::vector<u64> own = add_own_values(metric, sums);
  add_calls(metric, sums);
  add_shares(sums);
  for (const u32 label : with_unknown_calls_) sums[label].is_exact = false;
  for (size_t label = 0; label < sums.size(); label++) {
    sums[label].value = std::max(sums[label].value, own[label]);
    sums[label].is_exact &= !metric.is_per_function;
  }
  return sums;
}

// Returns the value of each label's own instructions. That of a label which no call has goes straight into `sums`.
std::vector<u64> InclusiveSums::add_own_values(const Metric& metric, std::vector<InclusiveSum>& sums) {
  for (Host& host : hosts_) host = {host.labels, host.has_unknown_sites};
  std::vector<u64> own(sums.size());
  std::vector<u32> labels;
  for (ModuleId id = 0; id < profile_.modules.size(); id++) {
    const Module& module = profile_.modules[id];
    const Function* function = nullptr;
    u32 host = FrameIndex::kAbsent;
    for (const auto [address, value] : address_values(module, metric.name)) {
      labels.clear();
      labels_.of_instruction({id, address}, labels);
      if (labels.empty()) continue;
      sort_as_set(labels);
      if (const Function* next = function_at(module, address); std::exchange(function, next) != next)
        host = host_index_.find(positions_.frame_of(id, *function));
      own.resize(std::max<size_t>(own.size(), labels.back() + 1));
      sums.resize(own.size());
      for (const u32 label : labels) {
        add_to(own[label], value);
        if (label >= is_on_stacks_.size() || !is_on_stacks_[label]) {
          add_to(sums[label].value, value);
        } else if (host != FrameIndex::kAbsent) {
          hosts_[host].shares.push_back({label, value});
        } else {
          sums[label].is_exact = false;  // it ran in the frame of another function
        }
      }
    }
  }
  for (Host& host : hosts_) {
    sort_and_fold(
        host.shares, [](const Share& a, const Share& b) { return a.label < b.label; },
        [](Share& kept, const Share& other) { add_to(kept.value, other.value); });
  }
  return own;
}

void InclusiveSums::add_calls(const Metric& metric, std::vector<InclusiveSum>& sums) {
  std::vector<u32> times_open(is_on_stacks_.size());
  for (size_t index = 0; index < nodes_.size(); index++) {
    const Thread& thread = profile_.threads[index];
    const std::vector<Node>& nodes = nodes_[index];
    const std::vector<u64> values = node_values(thread, metric.name);
    const std::vector<u64> inclusive = inclusive_values(thread.stacks, values);
    const auto for_each_label = [&](u32 node, const auto& visit) {
      for (const Range range :
           {nodes[node].site == kNone ? Range() : sites_[nodes[node].site], hosts_[nodes[node].host].labels}) {
        for (u32 i = range.first; i < range.end; i++) visit(label_lists_[i]);
      }
    };
    const auto enter = [&](u32 node) {
      for_each_label(node, [&](u32 label) {
        if (times_open[label]++ == 0) add_to(sums[label].value, inclusive[node]);
      });
      Host& host = hosts_[nodes[node].host];
      const u64 value = values[node];
      add_to(host.in_stacks, value);
      for (Share& share : host.shares) {
        if (times_open[share.label] > 0) add_to(share.below_label, value);
      }
    };
    walk_tree(thread.stacks, enter, [&](u32 node) { for_each_label(node, [&](u32 label) { times_open[label]--; }); });
    for (const FoldedTotal& total : thread.folded) {
      const u32 host = total.caller.module == kNoModule ? host_index_.find(total.callee) : FrameIndex::kAbsent;
      if (host == FrameIndex::kAbsent || total.self == 0) continue;
      add_to(hosts_[host].folded, metric.name == kInstructions ? total.self : kMaxCount);
    }
  }
}

void InclusiveSums::add_shares(std::vector<InclusiveSum>& sums) const {
  for (const Host& host : hosts_) {
    for (const Share& share : host.shares) {
      const u64 least = saturating_difference(share.value, saturating_sum(share.below_label, host.folded));
      const u64 outside = saturating_sum(saturating_difference(host.in_stacks, share.below_label), host.folded);
      InclusiveSum& sum = sums[share.label];
      add_to(sum.value, least);
      sum.is_exact &= least >= std::min(share.value, outside);
      sum.is_reentered |= least != share.value;
    }
  }
}

}  // namespace tally::source
