#include "profile/analysis/select.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/stack_exactness.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/module_order.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "profile/model/sum.h"
#include "profile/model/thread_order.h"

namespace tally {
namespace {

// Replaces the counts of the modules with those that the stacks have.
class FlatCounts {
 public:
  explicit FlatCounts(Profile& profile) : profile_(profile) {}

  void rebuild() {
    const std::vector<CallTotal> totals = stack_totals(profile_, kInstructions);
    for (Module& module : profile_.modules) {
      for (Function& function : module.functions) function.calls = 0;
      module.blocks.clear();
      module.instruction_lengths.clear();
      module.edges.clear();
      module.series.clear();
    }
    for (const CallTotal& total : totals) {
      // The folded totals have given these calls and instructions back to their functions.
      if (total.callee == kFoldedCalls || (total.calls | total.self) == 0) continue;
      const Frame place = place_for(total.callee);
      constexpr u8 kOneInstruction[] = {1};
      profile_.modules[place.module].functions.push_back({.address = place.address, .calls = total.calls});
      profile_.modules[place.module].add_block(place.address, total.self, kOneInstruction);
    }
    for (const Thread& thread : profile_.threads) {
      for (const Series& series : thread.series) add_series(thread, series);
    }
    for (Metric& metric : profile_.metrics) metric.is_per_function = true;
    if (!has_gap(profile_, GapKind::functions_only))
      profile_.gaps.push_back({.kind = GapKind::functions_only, .count = 1});
    profile_.processes.clear();
    normalize(profile_);
  }

 private:
  Frame place_for(Frame frame) {
    if (frame.module != kNoModule) return frame;
    if (folded_module_ == kNoModule) {
      folded_module_ = profile_.modules.size();
      profile_.modules.push_back(
          {.path = std::string(kFoldedModule), .functions = {{.symbol = std::string(kFoldedModule)}}});
    }
    return {folded_module_, 0};
  }

  void add_series(const Thread& thread, const Series& series) {
    std::map<Frame, u64> values;
    for (const Series::Row& row : series.rows) add_to(values[thread.stacks[row.place].frame], row.value);
    for (const auto& [frame, value] : values) {
      const Frame place = place_for(frame);
      series_of(profile_.modules[place.module].series, series.metric, series.system_call)
          .rows.push_back({place.address, value});
    }
  }

  Profile& profile_;
  ModuleId folded_module_ = kNoModule;
};

// Returns the value of `metric` that it left out and that lay under placeholders: first lost ones, then folded ones.
std::pair<u64, u64> cut_to_focus(Thread& thread, FrameMatcher& matches, std::string_view metric) {
  enum Under : u8 { functions, folded, lost };
  const std::vector<u64> values = metric == kInstructions ? std::vector<u64>() : node_values(thread, metric);
  std::vector<u32> new_index(thread.stacks.size(), kNoNode);
  std::vector<Under> under(new_index.size(), functions);
  u64 left_out[3] = {};
  u32 kept = 0;
  for (u32 i = 0; i < new_index.size(); i++) {
    StackNode node = thread.stacks[i];
    if (node.frame.module == kNoModule) under[i] = node.frame == kLostFrames ? lost : folded;
    if (node.parent != kNoNode) {
      under[i] = std::max(under[i], under[node.parent]);
      node.parent = new_index[node.parent];
    }
    if (node.parent == kNoNode && !matches(node.frame)) {
      add_to(left_out[under[i]], metric == kInstructions ? node.self : values[i]);
      continue;
    }
    if (node.parent == kNoNode) node.site = 0;
    // The folded totals are those of the whole tree, and say nothing of this part.
    if (node.frame.module == kNoModule) node.frame = kLostFrames;
    new_index[i] = kept;
    thread.stacks[kept++] = node;
  }
  thread.stacks.resize(kept);
  follow_moved_nodes(thread, new_index);
  return {left_out[lost], left_out[folded]};
}

// The identities of the modules that ran wholly uncounted, and whose visits the profile shows.
std::set<std::string> visible_uncounted_modules(const Profile& profile) {
  std::set<std::string> identities;
  if (is_exact(profile)) return identities;
  const std::vector<bool> is_entered = entered_modules(profile);
  for (const Gap& gap : profile.gaps) {
    if (gap.kind != GapKind::uncounted_code || gap.module == kNoModule || !is_entered[gap.module]) continue;
    if (profile.modules[gap.module].blocks.empty()) identities.insert(identity_of(profile.modules[gap.module]));
  }
  return identities;
}

// `visible` is what visible_uncounted_modules() gave before the part was chosen.
void excuse_unvisited_modules(Profile& part, const std::set<std::string>& visible) {
  if (visible.empty() || has_lost_frames(part)) return;
  const std::vector<bool> is_entered = entered_modules(part);
  bool meets_uncounted_code = false;
  for (Gap& gap : part.gaps) {
    if (gap.kind != GapKind::uncounted_code && gap.kind != GapKind::own_fault) continue;
    const bool is_outside =
        gap.module != kNoModule && !is_entered[gap.module] && visible.contains(identity_of(part.modules[gap.module]));
    if (is_outside) gap.kind = GapKind::uncounted_outside;
    meets_uncounted_code |= spoils_totals(part, gap);
  }
  if (!meets_uncounted_code)
    std::erase_if(part.gaps, [](const Gap& gap) { return gap.kind == GapKind::missing_entries; });
  normalize(part);
}

template <typename Matches>
void require_each_to_match(const std::vector<std::string>& globs, std::string_view what, const Matches& matches) {
  for (const std::string& glob : globs) {
    if (!matches(glob)) fail("no {0} matches '{1}'; `tally report --by {0}` lists them", what, glob);
  }
}

// A function that was recorded as a region is known by its whole signature, which people leave out.
bool region_matches(const std::string& glob, const std::string& name) {
  return glob_matches(glob, name) || (name.ends_with(')') && glob_matches(glob, name.substr(0, name.find('('))));
}

}  // namespace

std::vector<bool> entered_modules(const Profile& profile) {
  std::vector<bool> is_entered(profile.modules.size());
  for (const Thread& thread : profile.threads) {
    for (const StackNode& node : thread.stacks) {
      if (node.frame.module != kNoModule) is_entered[node.frame.module] = true;
    }
    for (const FoldedTotal& total : thread.folded) {
      if (total.callee.module != kNoModule) is_entered[total.callee.module] = true;
    }
  }
  for (const Module& module : has_stacks(profile) ? std::span<const Module>() : profile.modules) {
    for (const Edge& edge : module.edges) is_entered[edge.to_module] = true;
  }
  return is_entered;
}

bool has_lost_frames(const Profile& profile) {
  return has_gap(profile, GapKind::stacks_lost) || std::ranges::any_of(profile.threads, [](const Thread& thread) {
           return std::ranges::count(thread.stacks, kLostFrames, &StackNode::frame) > 0;
         });
}

bool thread_matches(const std::vector<std::string>& globs, const std::string& name, u64 id) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return glob_matches(glob, name) || glob_matches(glob, std::to_string(id));
  });
}

void select_threads(Profile& profile, const std::vector<std::string>& globs) {
  require_stacks(profile, "--thread");
  require_each_to_match(globs, "thread", [&](const std::string& glob) {
    return std::ranges::any_of(profile.threads, [&](const Thread& t) { return thread_matches({glob}, t.name, t.id); });
  });
  const auto is_unwanted = [&](const auto& thread) { return !thread_matches(globs, thread.name, thread.id); };
  const std::set<std::string> uncounted = visible_uncounted_modules(profile);
  for (RegionPart& part : profile.region_parts) {
    std::erase_if(part.counts.threads, is_unwanted);
    part.counts.metrics = profile.metrics;
    FlatCounts(part.counts).rebuild();
  }
  // A region's runs are counted over all threads.
  profile.regions.clear();
  std::erase_if(profile.threads, is_unwanted);
  std::erase_if(profile.timeline.tracks, is_unwanted);
  FlatCounts(profile).rebuild();
  excuse_unvisited_modules(profile, uncounted);
}

void require_regions(const Profile& profile) {
  if (profile.regions.empty())
    fail("the profile has no regions; record it with --region GLOB, or mark them with <tally.h>");
}

void select_regions(Profile& profile, const std::vector<std::string>& globs) {
  require_regions(profile);
  require_each_to_match(globs, "region", [&](const std::string& glob) {
    return std::ranges::any_of(profile.regions,
                               [&](const Region& region) { return region_matches(glob, region.name); });
  });
  const auto is_wanted = [&](const std::string& name) {
    return std::ranges::any_of(globs, [&](const std::string& glob) { return region_matches(glob, name); });
  };
  std::erase_if(profile.region_parts,
                [&](const RegionPart& part) { return std::ranges::none_of(part.regions, is_wanted); });
  const std::set<std::string> uncounted = visible_uncounted_modules(profile);
  ProfileSum sum;
  std::set<std::string> names;
  for (const RegionPart& part : profile.region_parts) {
    names.insert(part.regions.begin(), part.regions.end());
    // The parts are of one run: they share its metrics, and what each had live at its peak adds up.
    Profile counts{
        .runs = 0, .modules = part.counts.modules, .threads = part.counts.threads, .metrics = part.counts.metrics};
    for (Metric& metric : counts.metrics) metric.is_peak = false;
    for (const Metric& metric : profile.metrics) counts.metrics.push_back({metric.name});
    normalize(counts);
    sum.add(std::move(counts));
  }
  Profile counts = sum.finish().value_or(Profile{.runs = 0});
  std::erase_if(profile.regions,
                [&](const Region& region) { return !names.contains(region.name) && !is_wanted(region.name); });
  // A region around the chosen ones is left with only a part of its cost.
  for (Region& region : profile.regions) {
    if (!is_wanted(region.name)) region.activations = {};
  }
  for (Metric& metric : profile.metrics) {
    const auto own = std::ranges::find(counts.metrics, metric.name, &Metric::name);
    metric.samples = own != counts.metrics.end() ? own->samples : 0;
  }
  for (Module& module : profile.modules) module = without_counts(module);
  profile.threads.clear();
  profile.processes.clear();
  drop_timeline(profile);
  align_modules(profile, counts);
  profile.modules = std::move(counts.modules);
  profile.threads = std::move(counts.threads);
  excuse_unvisited_modules(profile, uncounted);
}

FocusResult focus_on(Profile& profile, const FunctionFilter& filter, std::string_view metric) {
  FrameMatcher matches(profile, filter);
  FocusResult result;
  std::vector<u64> folded_outside;
  for (Thread& thread : profile.threads) {
    const auto [lost, folded] = cut_to_focus(thread, matches, metric);
    add_to(result.missing, lost);
    folded_outside.push_back(folded);
    for (const FoldedTotal& total : thread.folded) matches(total.callee);
  }
  const size_t match_count = matches.match_count();
  result.has_match = match_count > 0;
  for (size_t i = 0; i < profile.threads.size(); i++) {
    Thread& thread = profile.threads[i];
    for (const FoldedTotal& total : std::exchange(thread.folded, {})) {
      if (total.caller.module != kNoModule || total.inclusive == 0) continue;
      if (total.callee != kLostFrames && !matches(total.callee)) continue;
      // What was folded away under a single function is known. Under several, it may be the same instructions.
      const bool is_known = total.callee != kLostFrames && match_count == 1;
      if (is_known) {
        thread.stacks.push_back({total.callee, kNoNode, total.calls});
        thread.stacks.push_back({kLostFrames, static_cast<u32>(thread.stacks.size() - 1), 0, total.inclusive});
      }
      add_to(result.missing, metric != kInstructions ? folded_outside[i] : (is_known ? 0 : total.inclusive));
    }
  }
  if (result.missing > 0) {
    profile.gaps.push_back({GapKind::stacks_lost, kNoModule, 0,
                            "part of the focus may be in folded stacks; raise --max-nodes or --max-depth", 1});
  }
  profile.regions.clear();
  profile.region_parts.clear();
  drop_timeline(profile);
  FlatCounts(profile).rebuild();
  return result;
}

void require_instruction_counts(const Profile& profile, std::string_view purpose) {
  if (has_gap(profile, GapKind::functions_only)) {
    fail(
        "{} needs the count of each instruction, and --thread leaves only those of whole functions; leave it out, or "
        "mark the thread's work as a region and use --region",
        purpose);
  }
}

}  // namespace tally
