#include "profile/model/normalize.h"

#include <numeric>
#include <tuple>

#include "base/support/parallel_rows.h"
#include "base/support/saturate.h"
#include "profile/model/module_order.h"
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
  }
  for (Frame& frame : profile.timeline.frames) renumber(frame.module);
  for (Gap& gap : profile.gaps) renumber(gap.module);
}

// Gathers the modules of all `parts` in the first, one for each identity, and renumbers every reference to them.
void unite_modules(std::initializer_list<Profile*> parts) {
  std::vector<Module*> all;
  for (Profile* part : parts) {
    for (Module& module : part->modules) all.push_back(&module);
  }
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

std::vector<std::span<Thread>> group_threads(std::vector<Thread>& threads) {
  std::ranges::sort(threads, [](const Thread& a, const Thread& b) { return has_lesser_identity(a, b); });
  std::vector<std::span<Thread>> groups;
  for (size_t first = 0, next = 1; first < threads.size(); next++) {
    if (next < threads.size() && !has_lesser_identity(threads[first], threads[next])) continue;
    groups.push_back(std::span(threads).subspan(first, next - first));
    first = next;
  }
  return groups;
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

void normalize_tables(Profile& profile) {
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
  sort_as_set(profile.commands);
  sort_as_set(profile.labels);
  note_saturation(profile);
  normalize_gaps(profile.gaps);
}

// Keeps the weights of all stacks equal to the instruction total when only one side of a sum has stacks.
void add_folded_stack(Profile& profile) {
  profile.threads.push_back({.name = "[no stacks]", .stacks = {{.self = instruction_total(profile)}}});
  profile.gaps.push_back({GapKind::stacks_folded, kNoModule, 0, "a run was recorded without --stacks", profile.runs});
}

}  // namespace

void normalize(Profile& profile) {
  validate(profile);
  unite_modules({&profile});
  normalize_tables(profile);
}

void add_profile(Profile& sum, Profile other) {
  if (has_stacks(sum) != has_stacks(other)) add_folded_stack(has_stacks(sum) ? other : sum);
  unite_modules({&sum, &other});
  move_rows(sum.commands, other.commands);
  move_rows(sum.labels, other.labels);
  move_rows(sum.threads, other.threads);
  move_rows(sum.gaps, other.gaps);
  add_to(sum.runs, other.runs);
  drop_timeline(sum);
  normalize_tables(sum);
}

void drop_timeline(Profile& profile) {
  profile.timeline = {};
  std::erase_if(profile.gaps, [](const Gap& gap) { return gap.kind == GapKind::trace_cut; });
}

}  // namespace tally
