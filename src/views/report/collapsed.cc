#include "views/report/collapsed.h"

#include <algorithm>
#include <unordered_map>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/analysis/functions.h"
#include "profile/analysis/stacks.h"
#include "profile/model/fold.h"
#include "profile/model/frame_index.h"
#include "profile/model/query.h"
#include "profile/model/thread_order.h"
#include "profile/names/names.h"

namespace tally::report {
namespace {

// Every line repeats its whole stack, so very deep stacks make the text quadratic. Those are folded, unless the whole
// text stays small anyway.
constexpr u64 kMaxDepth = 1024;
constexpr u64 kSmallFrameCount = 16'000'000;

void fold_if_quadratic(Thread& tree) {
  u64 depth = 0;
  u64 frames = 0;
  u64 lines = 0;
  const auto enter = [&](u32 node) {
    depth++;
    if (tree.stacks[node].self == 0) return;
    frames += depth;
    lines++;
  };
  walk_tree(tree.stacks, enter, [&](u32) { depth--; });
  if (frames <= std::max(kSmallFrameCount, lines * (kMaxDepth + 1))) return;
  Profile folded;
  folded.threads.push_back(std::move(tree));
  fold_stacks(folded, {.max_depth = kMaxDepth});
  tree = std::move(folded.threads.front());
  warn("stacks deeper than {} frames keep only their outermost and innermost ones", with_separators(kMaxDepth));
}

// Gives functions with one name one frame, whose address is the index of that name, so that no line appears twice.
std::vector<std::string> rename_frames(const Profile& profile, Thread& tree) {
  FrameIndex frames;
  std::vector<u64> name_of_frame;
  std::unordered_map<std::string, u64> ids;
  std::vector<std::string> names;
  for (StackNode& node : tree.stacks) {
    const u32 frame = frames.intern(node.frame);
    if (frame == name_of_frame.size()) {
      std::string name = printable(frame_name(profile, node.frame));
      std::ranges::replace(name, ';', ',');
      const auto [entry, is_new] = ids.try_emplace(name, names.size());
      if (is_new) names.push_back(std::move(name));
      name_of_frame.push_back(entry->second);
    }
    node.frame = {0, name_of_frame[frame]};
  }
  tree = normalize_threads({&tree, 1});
  return names;
}

std::vector<StackNode> flat_stacks(const Profile& profile) {
  warn("the profile has no stacks, so each function stands alone; record it with --stacks");
  std::vector<StackNode> nodes;
  for (const FunctionTotal& total : function_totals(profile)) {
    nodes.push_back({.frame = total.frame, .self = total.self});
  }
  return nodes;
}

}  // namespace

void write_collapsed(const Profile& profile, const std::function<bool(ModuleId)>& is_wanted, OutputFile& out) {
  std::vector<bool> wanted(profile.modules.size());
  for (ModuleId id = 0; id < profile.modules.size(); id++) wanted[id] = is_wanted(id);
  const bool wants_all = std::ranges::count(wanted, false) == 0;

  Thread tree{.stacks = has_stacks(profile) ? merged_stacks(profile) : flat_stacks(profile)};
  for (StackNode& node : tree.stacks) {
    if (node.frame.module == kNoModule ? !wants_all : !wanted[node.frame.module]) node.self = 0;
  }
  fold_if_quadratic(tree);
  const std::vector<std::string> names = rename_frames(profile, tree);

  std::string line;
  const auto enter = [&](u32 index) {
    const StackNode& node = tree.stacks[index];
    line += names[node.frame.address];
    if (node.self > 0) {
      out.write(line);
      out.write(fmt::format(" {}\n", node.self));
    }
    line += ';';
  };
  walk_tree(tree.stacks, enter,
            [&](u32 node) { line.resize(line.size() - names[tree.stacks[node].frame.address].size() - 1); });
}

}  // namespace tally::report
