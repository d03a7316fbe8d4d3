// Call trees, from the roots down and from the hot functions up. Both grow heaviest node first, so the rows that a cut
// tree keeps always hang together, and the rest are never made.
#include <fmt/core.h>

#include <algorithm>
#include <queue>
#include <tuple>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "profile/analysis/stacks.h"
#include "profile/model/frame_index.h"
#include "profile/names/names.h"
#include "views/report/view.h"

namespace tally::report {
namespace {

// A bottom-up tree has up to one row for each frame of each stack, which is quadratic unless its depth is bounded.
constexpr u64 kBottomUpDepth = 16;
constexpr u64 kMaxBottomUpDepth = 1024;

struct TreeRow {
  Frame frame;
  u64 weight = 0;
  u64 self = 0;
  u64 calls = 0;
  u32 first = 0;  // with `last`, where the row's maker finds its children
  u32 last = 0;
  u32 parent = kNoNode;
  u32 depth = 0;
};

using Children = std::vector<TreeRow>;

// `rows` has parents before children, and heavier siblings first.
std::vector<TreeRow> in_preorder(const std::vector<TreeRow>& rows) {
  std::vector<u32> sizes(rows.size(), 1);
  for (size_t i = rows.size(); i-- > 0;) {
    if (rows[i].parent != kNoNode) sizes[rows[i].parent] += sizes[i];
  }
  std::vector<TreeRow> ordered(rows.size());
  std::vector<u32> next_child(rows.size());
  u32 next_root = 0;
  for (size_t i = 0; i < rows.size(); i++) {
    u32& next = rows[i].parent == kNoNode ? next_root : next_child[rows[i].parent];
    ordered[next] = rows[i];
    next_child[i] = next + 1;
    next += sizes[i];
  }
  return ordered;
}

// Indentation starts again every so many levels, so that a deep tree's text stays linear.
std::string indented_name(const Profile& profile, const TreeRow& row) {
  constexpr u32 kLevels = 24;
  const u32 hidden = row.depth / kLevels * kLevels;
  return fmt::format("{}{:{}}{}", hidden == 0 ? "" : fmt::format("[+{}] ", hidden), "", 2 * (row.depth - hidden),
                     frame_name(profile, row.frame));
}

View tree_view(const Subject& subject, const Children& roots, u64 max_depth, bool has_self,
               const std::function<Children(const TreeRow&)>& children_of) {
  const auto is_lighter = [](const TreeRow& a, const TreeRow& b) {
    return std::tie(a.weight, b.depth, b.first) < std::tie(b.weight, a.depth, a.first);
  };
  std::priority_queue frontier(is_lighter, roots);
  std::vector<TreeRow> grown;
  while (!frontier.empty() && grown.size() < subject.limit) {
    if (grown.size() == kNoNode) fail("the tree has over 4 billion rows; cut it with --top or --depth");
    const TreeRow& row = grown.emplace_back(frontier.top());
    frontier.pop();
    if (row.depth + 1 == max_depth) continue;
    for (TreeRow& child : children_of(row)) {
      child.parent = grown.size() - 1;
      child.depth = row.depth + 1;
      frontier.push(child);
    }
  }

  const Rows rows(in_preorder(grown));
  std::vector<table::Column> columns = {{"depth", "", rows[([](const TreeRow& row) { return u64{row.depth}; })]}};
  add_function_fields(columns, subject, rows[&TreeRow::frame]);
  const char* weight_name = has_self ? "inclusive" : "instructions";
  columns.push_back({weight_name, weight_name, rows[&TreeRow::weight]});
  columns.push_back(share_column(subject, rows[&TreeRow::weight]));
  if (has_self) columns.push_back({"instructions", "self", rows[&TreeRow::self]});
  columns.push_back({"calls", "calls", rows[&TreeRow::calls]});
  columns.push_back(module_column(subject, rows[&TreeRow::frame]));
  const auto name = [&subject](const TreeRow& row) { return indented_name(subject.profile, row); };
  columns.push_back({"", "function", rows[name], table::Fit::name});
  View view = rows.view(std::move(columns));
  view.rows_left_out = frontier.size();
  view.may_have_more = true;
  return view;
}

// Climbs all stacks at once. A row owns a range of the climbers: those whose frames so far spell its path.
class Climbers {
 public:
  explicit Climbers(const Subject& subject) : nodes_(merged_stacks(subject.profile)), functions_(nodes_.size()) {
    std::vector<bool> is_wanted;
    for (u32 i = 0; i < nodes_.size(); i++) {
      const u32 function = functions_[i] = frames_.intern(nodes_[i].frame);
      if (function == is_wanted.size()) is_wanted.push_back(subject.wants(nodes_[i].frame));
      if (is_wanted[function] && (nodes_[i].self | nodes_[i].calls) != 0) climbers_.push_back({function, i, i});
    }
  }

  Children roots() { return group(0, climbers_.size()); }

  Children callers_of(const TreeRow& row) {
    for (Climber& climber : range(row.first, row.last)) {
      climber.at = nodes_[climber.at].parent;
      climber.function = climber.at == kNoNode ? FrameIndex::kAbsent : functions_[climber.at];
    }
    return group(row.first, row.last);
  }

 private:
  struct Climber {
    u32 function;  // of the node `at`
    u32 at;
    u32 start;
  };

  std::span<Climber> range(u32 first, u32 last) { return std::span(climbers_).subspan(first, last - first); }

  Children group(u32 first, u32 last) {
    std::ranges::sort(range(first, last), {}, &Climber::function);
    Children rows;
    for (u32 i = first; i < last && climbers_[i].at != kNoNode; i++) {
      const Climber& climber = climbers_[i];
      if (i == first || climber.function != climbers_[i - 1].function) {
        rows.push_back({.frame = frames_[climber.function], .first = i});
      }
      add_to(rows.back().weight, nodes_[climber.start].self);
      add_to(rows.back().calls, nodes_[climber.start].calls);
      rows.back().last = i + 1;
    }
    return rows;
  }

  std::vector<StackNode> nodes_;
  FrameIndex frames_;
  std::vector<u32> functions_;
  std::vector<Climber> climbers_;
};

}  // namespace

View top_down(Subject& subject) {
  require_stacks(subject.profile, "--by top-down");
  subject.focus(subject.request.focus);
  subject.focus(subject.request.functions);
  subject.weigh_wanted_modules_only();
  const std::vector<StackNode> nodes = merged_stacks(subject.profile);
  const std::vector<u64> weights = inclusive_weights(nodes);
  std::vector<u32> ends(nodes.size());
  u32 entered = 0;
  walk_tree(nodes, [&](u32) { entered++; }, [&](u32 node) { ends[node] = entered; });

  const auto rows_in = [&](u32 first, u32 last) {
    Children rows;
    for (u32 i = first; i < last; i = ends[i]) {
      if (weights[i] == 0 && (nodes[i].calls == 0 || !subject.wants(nodes[i].frame.module))) continue;
      rows.push_back({nodes[i].frame, weights[i], nodes[i].self, nodes[i].calls, i + 1, ends[i]});
    }
    return rows;
  };
  return tree_view(subject, rows_in(0, nodes.size()), subject.request.depth, true,
                   [&](const TreeRow& row) { return rows_in(row.first, row.last); });
}

View bottom_up(Subject& subject) {
  const u64 depth = subject.request.depth == 0 ? kBottomUpDepth : subject.request.depth;
  if (depth > kMaxBottomUpDepth) fail("a bottom-up tree has {} levels at most; lower --depth", kMaxBottomUpDepth);
  require_stacks(subject.profile, "--by bottom-up");
  subject.focus(subject.request.focus);
  Climbers climbers(subject);
  return tree_view(subject, climbers.roots(), depth, false,
                   [&](const TreeRow& row) { return climbers.callers_of(row); });
}

}  // namespace tally::report
