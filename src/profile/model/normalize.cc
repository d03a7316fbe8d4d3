#include "profile/model/normalize.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/support/parallel_rows.h"
#include "base/support/saturate.h"
#include "profile/model/metrics.h"
#include "profile/model/module_order.h"
#include "profile/model/peaks.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"
#include "profile/model/thread_order.h"
#include "profile/model/validate.h"

namespace tally {
namespace {

void renumber_modules(Profile& profile, const std::vector<ModuleId>& new_ids) {
  bool changes = false;
  for (ModuleId id = 0; id < new_ids.size(); id++) changes |= new_ids[id] != id;
  if (!changes) return;
  const auto renumber = [&](ModuleId& id) { id = id == kNoModule ? id : new_ids[id]; };
  for (Module& module : profile.modules) {
    for (Edge& edge : module.edges) renumber(edge.to_module);
  }
  for (Thread& thread : profile.threads) {
    for (StackNode& node : thread.stacks) renumber(node.frame.module);
    for (Figure& figure : thread.figures) renumber(figure.place.module);
    for (FoldedTotal& total : thread.folded) {
      renumber(total.caller.module);
      renumber(total.callee.module);
    }
  }
  for (Frame& frame : profile.timeline.frames) renumber(frame.module);
  for (Gap& gap : profile.gaps) renumber(gap.module);
}

// Version 1 kept no code hash. Where the very same file comes with one too, the two are one module.
void share_code_hashes(const std::vector<Module*>& modules) {
  std::map<std::string_view, std::string_view> by_content;
  for (const Module* module : modules) {
    if (!module->code_hash.empty() && !module->content_hash.empty())
      by_content[module->content_hash] = module->code_hash;
  }
  for (Module* module : modules) {
    const auto known = module->code_hash.empty() ? by_content.find(module->content_hash) : by_content.end();
    if (known != by_content.end()) module->code_hash = known->second;
  }
}

// Gathers the modules of all `parts` in the first, one for each identity, and renumbers every reference to them.
void unite_modules(std::initializer_list<Profile*> parts) {
  std::vector<Module*> all;
  for (Profile* part : parts) {
    for (Module& module : part->modules) all.push_back(&module);
  }
  share_code_hashes(all);
  const auto less = [&](size_t a, size_t b) { return has_lesser_identity(*all[a], *all[b]); };
  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, less);
  std::vector<ModuleId> new_ids(all.size());
  for (size_t i = 1; i < order.size(); i++) {
    new_ids[order[i]] = new_ids[order[i - 1]] + (less(order[i - 1], order[i]) ? 1 : 0);
  }

  auto first = new_ids.begin();
  for (Profile* part : parts) {
    const auto last = first + std::ssize(part->modules);
    renumber_modules(*part, {first, last});
    first = last;
  }
  std::vector<Module> united;
  for (const size_t i : order) {
    if (new_ids[i] == united.size()) {
      united.push_back(std::move(*all[i]));
    } else {
      absorb_module(united.back(), *all[i]);
    }
  }
  (*parts.begin())->modules = std::move(united);
}

bool is_saturated(const Module& module, u64 total) {
  return total == kMaxCount || std::ranges::count(module.edges, kMaxCount, &Edge::count) > 0 ||
         std::ranges::count(module.functions, kMaxCount, &Function::calls) > 0;
}

bool is_saturated(const Thread& thread) {
  return std::ranges::any_of(thread.stacks,
                             [](const StackNode& node) { return node.calls == kMaxCount || node.self == kMaxCount; });
}

// The gap follows from the counts, and not from the moment of overflow, which depends on the order of a sum.
void note_saturation(Profile& profile) {
  u64 total = 0;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const u64 instructions = instruction_total(profile.modules[id]);
    add_to(total, instructions);
    if (is_saturated(profile.modules[id], instructions)) profile.gaps.push_back({GapKind::saturated, id, 0, "", 1});
  }
  std::map<std::string_view, u64> metric_totals;
  for (const Module& module : profile.modules) {
    for (const Series& series : module.series) add_to(metric_totals[series.metric], total_of(series));
  }
  for (const auto& [metric, value] : metric_totals) total = std::max(total, value);
  if (total == kMaxCount || std::ranges::any_of(profile.threads, [](const Thread& t) { return is_saturated(t); })) {
    profile.gaps.push_back({GapKind::saturated, kNoModule, 0, "", 1});
  }
}

void normalize_gaps(std::vector<Gap>& gaps) {
  const auto less = [](const Gap& a, const Gap& b) {
    return std::tie(a.kind, a.module, a.address, a.detail) < std::tie(b.kind, b.module, b.address, b.detail);
  };
  sort_and_fold(gaps, less, [](Gap& kept, const Gap& other) { add_to(kept.count, other.count); });
  for (Gap& gap : gaps) {
    if (gap.kind == GapKind::saturated) gap.count = 1;
  }
}

void normalize_metrics(std::vector<Metric>& metrics) {
  const auto less = [](const Metric& a, const Metric& b) { return a.name < b.name; };
  sort_and_fold(metrics, less, [](Metric& kept, const Metric& other) {
    kept.unit = std::min(kept.unit, other.unit);
    kept.kind = std::max(kept.kind, other.kind);
    kept.is_peak |= other.is_peak;
    kept.is_per_function |= other.is_per_function;
    add_to(kept.samples, other.samples);
    add_to(kept.runs_without, other.runs_without);
  });
}

void normalize_processes(std::vector<Process>& processes) {
  const auto key = [](const Process& p) { return std::tie(p.id, p.parent, p.order, p.name, p.command, p.exit); };
  sort_and_fold(
      processes, [&](const Process& a, const Process& b) { return key(a) < key(b); },
      [](Process& kept, const Process& other) { add_to(kept.instructions, other.instructions); });
}

// Modules, threads and metrics: all that a region part has. The modules must be united already.
void normalize_counts(Profile& profile) {
  const std::vector<std::span<Thread>> groups = group_threads(profile.threads);
  std::vector<Thread> threads(groups.size());
  parallel_for_rows(row_count(profile), groups.size() + profile.modules.size(), [&](size_t task) {
    if (task < groups.size()) {
      threads[task] = normalize_threads(groups[task]);
    } else {
      normalize_module(profile.modules[task - groups.size()]);
    }
  });
  profile.threads = std::move(threads);
  normalize_metrics(profile.metrics);
}

// When only one side of a sum has stacks, the other gets one frame for all its counts, so that the stacks of the sum
// still add up to its totals.
void add_placeholder_stack(Profile& profile) {
  Thread thread{.name = "[no stacks]", .stacks = {{.frame = kLostFrames, .self = instruction_total(profile)}}};
  for (const Module& module : profile.modules) {
    for (const Series& series : module.series) {
      thread.series.push_back({series.metric, series.system_call, {{0, total_of(series)}}});
    }
  }
  profile.threads.push_back(std::move(thread));
}

// Moves the modules, threads and metrics of `other` into `sum`, and renumbers the modules in the rest of `other`.
void add_counts(Profile& sum, Profile& other) {
  if (has_stacks(sum) != has_stacks(other)) add_placeholder_stack(has_stacks(sum) ? other : sum);
  unite_modules({&sum, &other});
  move_rows(sum.threads, other.threads);
  move_rows(sum.metrics, other.metrics);
  normalize_counts(sum);
}

// The counts of each part must be normalized already.
void normalize_regions(Profile& profile) {
  sort_and_fold(
      profile.region_parts, [](const RegionPart& a, const RegionPart& b) { return a.regions < b.regions; },
      [](RegionPart& kept, RegionPart& other) { add_counts(kept.counts, other.counts); });
  for (const RegionPart& part : profile.region_parts) {
    for (const std::string& name : part.regions) profile.regions.push_back({name});
  }
  for (Region& region : profile.regions) add_activations(region.activations, std::exchange(region.activations, {}));
  sort_and_fold(
      profile.regions, [](const Region& a, const Region& b) { return a.name < b.name; },
      [](Region& kept, const Region& other) { add_activations(kept.activations, other.activations); });
}

void normalize_the_rest(Profile& profile) {
  sort_as_set(profile.commands);
  sort_as_set(profile.labels);
  sort_as_set(profile.recordings);
  normalize_processes(profile.processes);
  note_saturation(profile);
  normalize_gaps(profile.gaps);
}

void note_missing_metrics(Profile& profile, const Profile& other) {
  for (Metric& metric : profile.metrics) {
    if (std::ranges::count(other.metrics, metric.name, &Metric::name) == 0) add_to(metric.runs_without, other.runs);
  }
}

}  // namespace

void normalize(Profile& profile) {
  validate(profile);
  unite_modules({&profile});
  normalize_counts(profile);
  for (RegionPart& part : profile.region_parts) {
    Profile& counts = part.counts;
    counts = {.modules = std::move(counts.modules),
              .threads = std::move(counts.threads),
              .metrics = std::move(counts.metrics)};
    unite_modules({&counts});
    normalize_counts(counts);
    sort_as_set(part.regions);
  }
  normalize_regions(profile);
  normalize_the_rest(profile);
}

void add_profile(Profile& sum, Profile other) {
  if (has_stacks(sum) != has_stacks(other)) {
    const u64 runs = has_stacks(sum) ? other.runs : sum.runs;
    sum.gaps.push_back({GapKind::stacks_folded, kNoModule, 0, "a run was recorded without --stacks", runs});
  }
  note_missing_metrics(sum, other);
  note_missing_metrics(other, sum);
  const std::vector<std::string> peaks = set_peaks_apart(other);
  add_counts(sum, other);
  move_rows(sum.regions, other.regions);
  move_rows(sum.region_parts, other.region_parts);
  normalize_regions(sum);
  keep_greater_peaks(sum, peaks);

  move_rows(sum.commands, other.commands);
  move_rows(sum.labels, other.labels);
  move_rows(sum.gaps, other.gaps);
  move_rows(sum.processes, other.processes);
  move_rows(sum.recordings, other.recordings);
  add_to(sum.runs, other.runs);
  drop_timeline(sum);
  normalize_the_rest(sum);
}

Module without_counts(const Module& module) {
  return {.path = module.path,
          .build_id = module.build_id,
          .content_hash = module.content_hash,
          .architecture = module.architecture,
          .is_program = module.is_program,
          .other_paths = module.other_paths,
          .code_hash = module.code_hash};
}

void align_modules(Profile& a, Profile& b) {
  const size_t own_modules = a.modules.size();
  for (const Module& module : b.modules) a.modules.push_back(without_counts(module));
  for (const Module& module : std::span(a.modules).first(own_modules)) b.modules.push_back(without_counts(module));
  for (Profile* profile : {&a, &b}) {
    unite_modules({profile});
    normalize_counts(*profile);
    normalize_gaps(profile->gaps);
  }
}

void drop_timeline(Profile& profile) {
  profile.timeline = {};
  std::erase_if(profile.gaps, [](const Gap& gap) { return gap.kind == GapKind::trace_cut; });
}

}  // namespace tally
