#include "profile/model/query.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/support/saturate.h"
#include "base/support/text.h"

namespace tally {
namespace {

std::string place_of(const Profile& profile, const Gap& gap) {
  if (gap.module == kNoModule) return "";
  const Module& module = profile.modules[gap.module];
  if (gap.address == 0) return module.path;
  const Function* function = function_starting_at(module, gap.address);
  if (function != nullptr && !function->symbol.empty()) return fmt::format("{} in {}", function->symbol, module.path);
  return fmt::format("{:#x} in {}", gap.address, module.path);
}

std::string headline(const Gap& gap, const std::string& place) {
  const std::string where = place.empty() ? "" : " of " + place;
  switch (gap.kind) {
    case GapKind::uncounted_code: return (place.empty() ? "some code" : place) + " ran uncounted";
    case GapKind::missing_entries: return "uncounted code may have entered " + (place.empty() ? "functions" : place);
    case GapKind::cut_off: return "threads were stopped while running, so counts" + where + " may be off by 1 for each";
    case GapKind::saturated: return "counts" + where + " reached the largest 64-bit value and stopped there";
    case GapKind::unexplained: return "some counts" + where + " are not exact";
    case GapKind::uncounted_process: return "a process ran uncounted";
    case GapKind::still_running: return "processes were still running when the profile was written";
    case GapKind::stacks_folded: return "some stacks are folded";
    case GapKind::trace_cut: return "the timeline is not complete";
    case GapKind::stacks_lost: return "some stacks lack frames, so inclusive counts are not exact";
    case GapKind::old_stacks: return "the stacks are from tally 1.0, where a tail call replaced its caller's frame";
    case GapKind::missing_input: return "the sum lacks an input";
    case GapKind::own_fault: return "a fault in tally left " + (place.empty() ? "some code" : place) + " uncounted";
    case GapKind::functions_only: return "counts are known for whole functions only";
    case GapKind::uncounted_outside: return place + " ran uncounted, but only outside the part that is shown";
  }
  return "";
}

}  // namespace

u64 instruction_total(const Module& module) {
  u64 total = 0;
  for (const Block& block : module.blocks) add_to(total, saturating_product(block.count, block.instructions));
  return total;
}

u64 instruction_total(const Profile& profile) {
  u64 total = 0;
  for (const Module& module : profile.modules) add_to(total, instruction_total(module));
  return total;
}

u64 instruction_total(const Thread& thread) {
  u64 total = 0;
  for (const StackNode& node : thread.stacks) add_to(total, node.self);
  return total;
}

bool has_ir(const Profile& profile) {
  return std::ranges::count(profile.modules, Architecture::llvm_ir, &Module::architecture) > 0;
}

bool has_machine_code(const Profile& profile) {
  return std::ranges::count(profile.modules, Architecture::llvm_ir, &Module::architecture) <
         std::ssize(profile.modules);
}

size_t row_count(const Profile& profile) {
  size_t rows = profile.commands.size() + profile.labels.size() + profile.gaps.size() + profile.processes.size() +
                profile.recordings.size() + profile.regions.size();
  const auto add_series = [&](const std::vector<Series>& list) {
    for (const Series& series : list) rows += series.rows.size();
  };
  for (const Module& module : profile.modules) {
    rows += 1 + module.functions.size() + module.blocks.size() + module.edges.size() + module.attributes.size();
    add_series(module.series);
  }
  for (const Thread& thread : profile.threads) {
    rows += 1 + thread.stacks.size() + thread.folded.size();
    add_series(thread.series);
  }
  for (const RegionPart& part : profile.region_parts) rows += 1 + row_count(part.counts);
  return rows;
}

const Function* function_at(const Module& module, u64 address) {
  const auto after = std::ranges::upper_bound(module.functions, address, {}, &Function::address);
  return after == module.functions.begin() ? nullptr : &after[-1];
}

const Function* function_starting_at(const Module& module, u64 address) {
  const Function* function = function_at(module, address);
  return function != nullptr && function->address == address ? function : nullptr;
}

std::vector<Frame> open_frames(const Thread& thread) {
  std::vector<Frame> frames;
  for (u32 node = thread.open_node; node != kNoNode; node = thread.stacks[node].parent) {
    frames.push_back(thread.stacks[node].frame);
  }
  std::ranges::reverse(frames);
  return frames;
}

bool has_gap(const Profile& profile, GapKind kind) { return std::ranges::count(profile.gaps, kind, &Gap::kind) > 0; }

bool spoils_totals(const Profile& profile, const Gap& gap) {
  if (gap.kind == GapKind::uncounted_code)
    return gap.module == kNoModule || profile.modules[gap.module].path != "[vdso]";
  return spoils_counts(gap.kind) || gap.kind == GapKind::uncounted_process || gap.kind == GapKind::missing_input;
}

bool is_exact(const Profile& profile) {
  return std::ranges::none_of(profile.gaps, [&](const Gap& gap) { return spoils_totals(profile, gap); });
}

std::vector<bool> exact_modules(const Profile& profile) {
  // Counts that were taken from stacks are only as good as those, and what is in no function may be any function's.
  const auto holds_unplaced = [](const Module& module) {
    return module.path == kFoldedModule && !module.blocks.empty();
  };
  const bool is_placed =
      !has_gap(profile, GapKind::functions_only) ||
      !(has_gap(profile, GapKind::stacks_lost) || std::ranges::any_of(profile.modules, holds_unplaced));
  std::vector<bool> exact(profile.modules.size(), is_placed);
  for (const Gap& gap : profile.gaps) {
    if (!spoils_counts(gap.kind)) continue;
    if (gap.module == kNoModule) return std::vector<bool>(exact.size(), false);
    exact[gap.module] = false;
  }
  return exact;
}

std::string describe(const Profile& profile, const Gap& gap) {
  std::string text = headline(gap, place_of(profile, gap));
  if (gap.kind == GapKind::old_stacks) {
    if (gap.count >= profile.runs) return text;
    return fmt::format("{}, in {} of the {} runs that are summed here", text, gap.count, profile.runs);
  }
  if (gap.count > 1) text += fmt::format(" ({} times)", with_separators(gap.count));
  return gap.detail.empty() ? text : text + ": " + gap.detail;
}

}  // namespace tally
