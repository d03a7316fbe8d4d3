#include "views/diff/evidence.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/support/saturate.h"
#include "profile/analysis/select.h"
#include "profile/analysis/stack_exactness.h"
#include "profile/analysis/values.h"
#include "profile/model/module_order.h"
#include "profile/model/query.h"

namespace tally::diff {
namespace {

// The most instructions that one of the functions which a gap may concern has. A cut-off thread can put the count of
// each off by 1.
u64 largest_function(const Profile& profile, const Gap& gap) {
  const bool has_blocks = !has_gap(profile, GapKind::functions_only);
  u64 largest = 1;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    if (gap.module != kNoModule && gap.module != id) continue;
    const Module& module = profile.modules[id];
    std::map<const Function*, u64> sizes;
    for (const Block& block : module.blocks) {
      const Function* function = function_at(module, block.address);
      if (gap.address != 0 && function != function_at(module, gap.address)) continue;
      largest = std::max(largest, has_blocks ? sizes[function] += block.instructions : function->size);
    }
  }
  return largest;
}

// Such as "with status 0" or "with status 0 (2 runs) and by SIGABRT".
std::string endings_text(const std::map<std::string, u64>& endings) {
  std::vector<std::string> parts;
  for (const auto& [exit, count] : endings) {
    const std::string how =
        exit.empty() ? "in no recorded way" : (exit.starts_with("SIG") ? "by " : "with status ") + exit;
    parts.push_back(count == 1 ? how : fmt::format("{} ({} runs)", how, count));
  }
  return parts.empty() ? "in no recorded way" : fmt::format("{}", fmt::join(parts, " and "));
}

std::map<std::string, u64> endings_of(const Profile& profile) {
  std::map<std::string, u64> endings;
  for (const Run& run : profile.recordings) endings[run.exit]++;
  return endings;
}

// A run whose ending is not known, as in a file of version 1, is taken to have succeeded.
bool ended_alike(std::map<std::string, u64> a, std::map<std::string, u64> b) {
  for (auto* endings : {&a, &b})
    std::erase_if(*endings, [](const auto& entry) { return entry.first.empty() || entry.first == "0"; });
  return a == b;
}

u64 runs_with_old_stacks(const Profile& profile) {
  const auto gap = std::ranges::find(profile.gaps, GapKind::old_stacks, &Gap::kind);
  return gap == profile.gaps.end() ? 0 : gap->count;
}

}  // namespace

Doubts::Doubts(const NamedProfile& input, const Metric& metric)
    : file_(input.file), has_misplaced_frames_(has_misplaced_frames(input.profile)) {
  const Profile& profile = input.profile;
  const std::vector<bool> is_entered = is_exact(profile) ? std::vector<bool>() : entered_modules(profile);
  for (const Gap& gap : profile.gaps) {
    if (!spoils_totals(profile, gap)) continue;
    const std::string cause = file_ + ": " + describe(profile, gap);
    switch (gap.kind) {
      case GapKind::uncounted_code:
      case GapKind::own_fault:
      case GapKind::missing_entries:
        // Time is measured in uncounted code too.
        if (is_time(metric)) break;
        if (gap.kind == GapKind::missing_entries) {
          in_uncounted_code_.add_doubt(kMaxCount, 0, cause);
        } else if (gap.module != kNoModule && profile.modules[gap.module].blocks.empty() && is_entered[gap.module]) {
          tracked_.push_back(identity_of(profile.modules[gap.module]));
          in_uncounted_code_.add_doubt(kMaxCount, 0, cause);
        } else {
          everywhere_.add_doubt(kMaxCount, 0, cause);
        }
        break;
      case GapKind::cut_off: {
        const u64 error =
            saturating_product(gap.count, metric.name == kInstructions ? largest_function(profile, gap) : 1);
        everywhere_.add_doubt(error, error, cause);
        break;
      }
      case GapKind::unexplained: everywhere_.add_doubt(kMaxCount, kMaxCount, cause); break;
      default: everywhere_.add_doubt(kMaxCount, 0, cause);
    }
  }
  if (const u64 runs = require_metric(profile, metric.name).runs_without; runs > 0) {
    everywhere_.add_doubt(kMaxCount, 0, fmt::format("{}: {} of its runs did not record {}", file_, runs, metric.name));
  }
}

bool Doubts::is_tracked(const Module& module) const {
  return !tracked_.empty() && std::ranges::count(tracked_, identity_of(module)) > 0;
}

bool Doubts::meets_uncounted_code(const Profile& part) const {
  if (tracked_.empty()) return false;
  const std::vector<bool> is_entered = entered_modules(part);
  for (ModuleId id = 0; id < is_entered.size(); id++) {
    if (is_entered[id] && is_tracked(part.modules[id])) return true;
  }
  return has_lost_frames(part);
}

Evidence Doubts::of(u64 value, bool meets_uncounted_code) const {
  Evidence evidence = everywhere_;
  evidence.value = value;
  if (meets_uncounted_code) evidence.add_doubt(in_uncounted_code_.may_lack, 0, in_uncounted_code_.doubt);
  return evidence;
}

Evidence Doubts::of_stacks(u64 value, bool meets_uncounted_code, u64 missing) const {
  Evidence evidence = of(value, meets_uncounted_code);
  evidence.add_doubt(missing, 0,
                     file_ + ": part of what is measured may be in folded stacks; raise --max-nodes or --max-depth");
  if (has_misplaced_frames_)
    evidence.add_doubt(kMaxCount, kMaxCount, file_ + ": its stacks lack frames, or have them in the wrong place");
  return evidence;
}

void Doubts::add_inlining(Evidence& evidence) const {
  evidence.add_doubt(kMaxCount, kMaxCount,
                     file_ + ": its stacks do not say just how much ran under the inlined code that is measured");
}

std::vector<std::string> mismatches(const NamedProfile& before, const NamedProfile& after, bool uses_stacks) {
  std::vector<std::string> reasons;
  const auto old_endings = endings_of(before.profile);
  const auto new_endings = endings_of(after.profile);
  if (!ended_alike(old_endings, new_endings)) {
    reasons.push_back(fmt::format("{} ended {}, but {} ended {}", before.file, endings_text(old_endings), after.file,
                                  endings_text(new_endings)));
  }
  if (before.profile.runs != after.profile.runs) {
    reasons.push_back(
        fmt::format("the profiles sum different numbers of runs: {} and {}", before.profile.runs, after.profile.runs));
  }
  const bool is_old = runs_with_old_stacks(before.profile) > 0;
  if (uses_stacks && is_old != (runs_with_old_stacks(after.profile) > 0)) {
    reasons.push_back(
        fmt::format("only {0} has the stacks of tally 1.0, which treated tail calls differently; record {0} again",
                    is_old ? before.file : after.file));
  }
  return reasons;
}

}  // namespace tally::diff
