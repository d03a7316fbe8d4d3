#include "views/source/inlines.h"

#include <algorithm>
#include <span>

#include "profile/analysis/inlined.h"
#include "profile/analysis/regroup.h"
#include "profile/analysis/select.h"
#include "profile/analysis/values.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"
#include "views/source/inclusive_sums.h"
#include "views/source/inlined_stacks.h"

namespace tally::source {
namespace {

// Finds the figures of the new profile that the old one does not determine.
class EstimateMarker {
 public:
  EstimateMarker(Positions& positions, InlinePaths& paths, const InlinedStacks& stacks)
      : positions_(positions), paths_(paths), stacks_(stacks), metrics_(metrics_of(positions.profile())) {
    std::erase_if(metrics_, [](const Metric& metric) { return metric.name == kCalls; });
    for (const Host& host : stacks.hosts()) {
      std::vector<u32>& inlined = inlined_in_.emplace_back();
      for (const u32 path : host.paths) add_labels(path, inlined);
      sort_as_set(inlined);
    }
    inlined_count_ = functions_.size();
    for (const Host& host : stacks.hosts()) functions_.intern(host.frame);
    marks_.assign(metrics_.size(), std::vector<u8>(functions_.size()));
  }

  void mark_paths() {
    for (u32 host = 0; host < inlined_in_.size(); host++) {
      const Host& facts = stacks_.hosts()[host];
      for (size_t metric = 0; metric < metrics_.size(); metric++) {
        if (metrics_[metric].is_per_function) mark_split(host, metric, Estimate::self, Estimate::inclusive);
        if (metrics_[metric].is_per_function || (facts.is_on_many_paths && facts.paths.size() > 1))
          mark_split(host, metric, Estimate::path_self, Estimate::path_inclusive);
      }
    }
  }

  void mark_recursion_and_unknown_sites() {
    const auto of_instruction = [&](Frame place, std::vector<u32>& labels) { add_labels(paths_.at(place), labels); };
    const auto of_frame = [&](Frame function, std::vector<u32>& labels) {
      if (const u32 id = functions_.find(function); id < inlined_count_) labels.push_back(id);
    };
    InclusiveSums sums(positions_, {of_instruction, of_frame});
    for (size_t metric = 0; metric < metrics_.size(); metric++) {
      const std::vector<InclusiveSum> list = sums.of(metrics_[metric]);
      for (u32 id = 0; id < list.size(); id++) {
        if (!list[id].is_exact) mark(id, metric, Estimate::inclusive);
        if (list[id].is_reentered) mark(id, metric, Estimate::arcs);
      }
      for (u32 host = 0; host < inlined_in_.size(); host++) {
        const Host& facts = stacks_.hosts()[host];
        if (sums.has_unknown_sites(facts.frame)) mark(functions_.find(facts.frame), metric, Estimate::callees);
        for (const u32 id : facts.is_on_stacks ? std::span<const u32>() : inlined_in_[host])
          marks_[metric][id] |= bit(Estimate::inclusive) | bit(Estimate::path_self) | bit(Estimate::path_inclusive);
      }
    }
  }

  // Marks the hosts that have values both inside and outside the part. `result` has the inlined functions already.
  void mark_part(const LaterChoice& later, Profile& result) {
    const FunctionFilter filter(result.modules, later.focus);
    std::vector<bool> matches(functions_.size());
    for (u32 id = 0; id < matches.size(); id++) matches[id] = filter.matches(result, functions_[id]);
    const std::vector<u8> sides = sides_of_hosts(later, filter, matches);
    bool is_total_exact = true;
    for (u32 host = 0; host < sides.size(); host++) {
      if (sides[host] != (kInside | kOutside) || stacks_.hosts()[host].paths.size() == 1) continue;
      for (size_t metric = 0; metric < metrics_.size(); metric++)
        mark_split(host, metric, Estimate::self, Estimate::inclusive);
      is_total_exact &= std::ranges::none_of(inlined_in_[host], [&](u32 id) { return matches[id]; });
    }
    for (u32 id = 0; id < inlined_count_; id++) {
      const auto is_estimate = [&](const std::vector<u8>& marks) {
        return (marks[id] & bit(Estimate::inclusive)) != 0;
      };
      is_total_exact &= !matches[id] || !is_estimate(marks_.front());
    }
    if (is_total_exact) return;
    result.gaps.push_back({GapKind::stacks_lost, kNoModule, 0,
                           "the stacks do not say just how much ran under the inlined code in focus", 1});
  }

  void write_to(Profile& result) const {
    for (size_t metric = 0; metric < metrics_.size(); metric++) {
      for (u32 id = 0; id < functions_.size(); id++) {
        for (u8 figure = 0; marks_[metric][id] >> figure != 0; figure++) {
          if ((marks_[metric][id] >> figure & 1) == 0) continue;
          mark_estimate(result.modules[functions_[id].module], functions_[id].address, static_cast<Estimate>(figure),
                        metrics_[metric].name);
        }
      }
    }
  }

 private:
  static constexpr u8 kInside = 1;
  static constexpr u8 kOutside = 2;

  static u8 bit(Estimate figure) { return 1 << static_cast<u8>(figure); }

  void add_labels(u32 path, std::vector<u32>& labels) {
    for (; path != kNoNode; path = paths_[path].parent) labels.push_back(functions_.intern(paths_[path].frame));
  }

  void mark(u32 function, size_t metric, Estimate figure) { marks_[metric][function] |= bit(figure); }

  // A host's inclusive value does not depend on how its own is split.
  void mark_split(u32 host, size_t metric, Estimate self, Estimate inclusive) {
    mark(functions_.find(stacks_.hosts()[host].frame), metric, self);
    for (const u32 id : inlined_in_[host]) marks_[metric][id] |= bit(self) | bit(inclusive);
  }

  std::vector<u8> sides_of_hosts(const LaterChoice& later, const FunctionFilter& filter,
                                 const std::vector<bool>& matches) {
    const Profile& profile = positions_.profile();
    FrameMatcher frame_matches(profile, filter);
    std::vector<u8> sides(inlined_in_.size());
    std::vector<u32> labels;
    for (const Thread& thread : profile.threads) {
      const bool is_chosen = later.threads.empty() || thread_matches(later.threads, thread.name, thread.id);
      std::vector<bool> is_inside(thread.stacks.size(), is_chosen && filter.empty());
      for (size_t i = 0; i < is_inside.size(); i++) {
        const StackNode& node = thread.stacks[i];
        if (is_chosen && !filter.empty()) {
          labels.clear();
          if (node.parent != kNoNode && node.site != 0)
            add_labels(paths_.at({thread.stacks[node.parent].frame.module, node.site}), labels);
          is_inside[i] = (node.parent != kNoNode && is_inside[node.parent]) || frame_matches(node.frame) ||
                         std::ranges::any_of(labels, [&](u32 id) { return id < matches.size() && matches[id]; });
        }
        const u32 host = stacks_.host_of(node.frame);
        if (host != kNone && node.self > 0) sides[host] |= is_inside[i] ? kInside : kOutside;
      }
      for (const FoldedTotal& total : thread.folded) {
        const u32 host = total.self > 0 ? stacks_.host_of(total.callee) : kNone;
        if (host != kNone) sides[host] |= !is_chosen ? kOutside : (filter.empty() ? kInside : kInside | kOutside);
      }
    }
    return sides;
  }

  Positions& positions_;
  InlinePaths& paths_;
  const InlinedStacks& stacks_;
  std::vector<Metric> metrics_;  // instructions first
  FrameIndex functions_;         // the inlined ones, and then the other hosts
  size_t inlined_count_ = 0;
  std::vector<std::vector<u32>> inlined_in_;  // by host
  std::vector<std::vector<u8>> marks_;        // by metric and function, a bit for each Estimate
};

Profile without_stacks(const Profile& p) {
  return {p.commands, p.labels,  p.runs,      p.modules,    {},        p.timeline,
          p.gaps,     p.metrics, p.processes, p.recordings, p.regions, p.region_parts};
}

// Without stacks there is nothing to share out, but a metric may still be known for whole functions only.
void mark_unsplit_metrics(Positions& positions, InlinePaths& paths, Profile& result) {
  if (std::ranges::none_of(positions.profile().metrics, &Metric::is_per_function)) return;
  const InlinedStacks stacks(positions, paths);
  EstimateMarker marker(positions, paths, stacks);
  marker.mark_paths();
  marker.write_to(result);
}

}  // namespace

Profile with_inlined_frames(Positions& positions, InlinePaths& paths, const LaterChoice& later) {
  const Profile& profile = positions.profile();
  Profile result = without_stacks(profile);
  paths.add_functions(result.modules);
  regroup_counts(profile, [&](Frame instruction) { return paths.owner_of(instruction); }, result);
  if (has_stacks(profile) && later.needs_stacks) {
    normalize(result);
    InlinedStacks stacks(positions, paths);
    for (const Thread& thread : profile.threads) result.threads.push_back(stacks.expand(thread));
    EstimateMarker marker(positions, paths, stacks);
    marker.mark_paths();
    marker.mark_recursion_and_unknown_sites();
    if (!later.threads.empty() || !later.focus.empty()) marker.mark_part(later, result);
    marker.write_to(result);
  } else {
    mark_unsplit_metrics(positions, paths, result);
  }
  normalize(result);
  return result;
}

std::vector<std::string> add_inlined_frames(Profile& profile, const symbols::SearchOptions& search,
                                            const InlineChoice& choice, const LaterChoice& later) {
  if (has_gap(profile, GapKind::functions_only)) return {};
  symbols::Binaries binaries(profile, search);
  Positions positions(profile, binaries);
  InlinePaths paths(positions, choice);
  std::vector<std::string> advice = binaries.advice();
  if (!paths.empty()) profile = with_inlined_frames(positions, paths, later);
  return advice;
}

}  // namespace tally::source
