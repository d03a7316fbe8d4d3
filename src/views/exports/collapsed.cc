// Collapsed stacks, for flame graphs: a line `root;caller;callee WEIGHT` for each stack that ends in a chosen module.
// If several programs ran, each stack starts with the name of its program.
#include <algorithm>
#include <unordered_map>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/analysis/functions.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/frame_index.h"
#include "profile/model/query.h"
#include "profile/model/thread_order.h"
#include "profile/names/distinct_names.h"
#include "views/exports/whole_stacks.h"
#include "views/exports/writers.h"

namespace tally::exports {
namespace {

std::string frame_text(std::string_view name) {
  std::string text = printable(name);
  std::ranges::replace(text, ';', ',');
  return text;
}

// Frames with one name, as in two builds of a program, become one frame, so that no line appears twice. Its address is
// then an index into the result, and `self` is the weight to write.
std::vector<std::string> merge_by_name(const Request& request, const DistinctNames& names, Thread& tree) {
  const std::vector<u64> weights = node_values(tree, request.options.metric);
  FrameIndex frames;
  std::vector<u64> text_of_frame;
  std::unordered_map<std::string, u64> ids;
  std::vector<std::string> texts;
  Thread merged{.stacks = std::move(tree.stacks)};
  for (size_t i = 0; i < merged.stacks.size(); i++) {
    StackNode& node = merged.stacks[i];
    const u32 frame = frames.intern(node.frame);
    if (frame == text_of_frame.size()) {
      const auto [entry, is_new] = ids.try_emplace(frame_text(names[node.frame]), texts.size());
      if (is_new) texts.push_back(entry->first);
      text_of_frame.push_back(entry->second);
    }
    node.self = request.wants(node.frame) ? weights[i] : 0;
    node.frame = {0, text_of_frame[frame]};
  }
  tree = normalize_threads({&merged, 1});
  return texts;
}

void write_tree(const Thread& tree, const std::vector<std::string>& texts, std::string line, OutputFile& out) {
  const auto enter = [&](u32 index) {
    const StackNode& node = tree.stacks[index];
    line += texts[node.frame.address];
    if (node.self > 0) {
      out.write(line);
      out.write(fmt::format(" {}\n", node.self));
    }
    line += ';';
  };
  const auto leave = [&](u32 index) { line.resize(line.size() - texts[tree.stacks[index].frame.address].size() - 1); };
  walk_tree(tree.stacks, enter, leave);
}

}  // namespace

void write_collapsed(const Request& request) {
  const Profile& profile = request.profile;
  const DistinctNames names(profile, DistinctNames::Among::stacks);
  if (!has_stacks(profile)) {
    warn("the profile has no stacks, so each function stands alone; record it with --stacks");
    for (const FunctionTotal& total : function_totals(profile, request.options.metric)) {
      if (total.self == 0 || !request.wants(total.frame)) continue;
      request.file->write(fmt::format("{} {}\n", frame_text(names[total.frame]), total.self));
    }
    return;
  }
  std::vector<Thread> trees = threads_by_program(profile);
  if (auto folded = fold_if_too_deep(trees)) trees = std::move(*folded);
  warn_of_folded_frames(trees, request.options.metric);
  for (Thread& tree : trees) {
    const bool has_root = trees.size() > 1 && !tree.program.empty();
    const std::string root = has_root ? frame_text(tree.program) + ';' : "";
    const std::vector<std::string> texts = merge_by_name(request, names, tree);
    write_tree(tree, texts, root, *request.file);
  }
}

}  // namespace tally::exports
