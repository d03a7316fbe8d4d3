#include "views/exports/whole_stacks.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/fold.h"
#include "profile/model/thread_order.h"

namespace tally::exports {
namespace {

constexpr u64 kMaxDepth = 1024;
constexpr u64 kSmallFrameCount = 16'000'000;

bool is_quadratic(const std::vector<Thread>& threads) {
  u64 depth = 0;
  u64 frames = 0;
  u64 stacks = 0;
  for (const Thread& thread : threads) {
    walk_tree(thread.stacks, [&](u32) { frames += ++depth; }, [&](u32) { depth--; });
    stacks += thread.stacks.size();
  }
  return frames > std::max(kSmallFrameCount, stacks * (kMaxDepth + 1));
}

}  // namespace

void warn_of_folded_frames(const std::vector<Thread>& threads, std::string_view metric) {
  u64 affected = 0;
  u64 total = 0;
  for (const Thread& thread : threads) {
    const std::vector<u64> values = node_values(thread, metric);
    std::vector<bool> is_affected(values.size());
    for (size_t i = 0; i < values.size(); i++) {
      const StackNode& node = thread.stacks[i];
      is_affected[i] = node.frame.module == kNoModule || (node.parent != kNoNode && is_affected[node.parent]);
      add_to(total, values[i]);
      if (is_affected[i]) add_to(affected, values[i]);
    }
  }
  if (affected == 0) return;
  warn("stacks with {} of the {} hold [folded] frames, so a viewer's totals can be lower than those of `tally report`",
       share_text(affected, total), metric);
}

std::optional<std::vector<Thread>> fold_if_too_deep(const std::vector<Thread>& threads) {
  if (!is_quadratic(threads)) return std::nullopt;
  std::vector<Thread> folded = threads;
  if (fold_stacks(folded, {.max_depth = kMaxDepth}).empty()) return std::nullopt;
  for (Thread& thread : folded) thread = normalize_threads({&thread, 1});
  warn("stacks deeper than {} frames keep only their outermost and innermost ones", with_separators(kMaxDepth));
  return folded;
}

}  // namespace tally::exports
