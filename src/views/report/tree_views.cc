// Call trees, from the roots down and from the hot functions up, and the tree of processes.
#include <algorithm>
#include <map>
#include <tuple>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/stack_exactness.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/frame_index.h"
#include "profile/model/query.h"
#include "profile/model/thread_order.h"
#include "views/report/tree.h"
#include "views/report/view.h"

namespace tally::report {
namespace {

using table::Cell;

// A bottom-up tree has up to one row for each frame of each stack, which is quadratic unless its depth is bounded.
constexpr u64 kBottomUpDepth = 16;
constexpr u64 kMaxBottomUpDepth = 1024;

// The context keeps no threads afterwards, which saves a copy of a large tree.
Thread take_merged_thread(Context& context) {
  std::vector<Thread> threads = std::exchange(context.profile.threads, {});
  for (Thread& thread : threads) {
    for (StackNode& node : thread.stacks) node.site = 0;
  }
  return normalize_threads(threads);
}

Columns first_columns(const Context& context, const Rows<TreeRow>& rows) {
  Columns columns = {{"depth", "", rows[([](const TreeRow& row) { return u64{row.depth}; })]}};
  add_function_fields(columns, context, rows[&TreeRow::frame]);
  return columns;
}

View tree_view(const Rows<TreeRow>& rows, Columns columns, size_t left_out) {
  View view = rows.view(std::move(columns));
  view.rows_left_out = left_out;
  view.may_have_more = true;
  return view;
}

void add_last_columns(Columns& columns, const Context& context, const Rows<TreeRow>& rows) {
  rows.add_calls_column(columns);
  columns.push_back(
      {"exact", "", [of_self = rows.is_exact(Scope::self), of_inclusive = rows.is_exact(Scope::inclusive)](size_t row) {
         return of_self(row) && of_inclusive(row);
       }});
  columns.push_back(module_column(context, rows[&TreeRow::frame]));
  const auto name = [&context](const TreeRow& row) {
    return indented(row.depth, shown_name(context.profile, row.frame));
  };
  columns.push_back({"", "function", rows[name], table::Fit::name});
}

// Those with some of the chosen metric at or below them. By default, those with some of any metric.
std::vector<bool> listed_nodes(const Context& context, const Thread& thread, const std::vector<u64>& weights) {
  const std::vector<StackNode>& nodes = thread.stacks;
  std::vector<bool> is_listed(weights.begin(), weights.end());
  if (context.request.metric != kInstructions) return is_listed;
  for (const Series& series : thread.series) {
    for (const Series::Row& row : series.rows) {
      if (context.wants(nodes[row.place].frame.module)) is_listed[row.place] = true;
    }
  }
  for (size_t i = nodes.size(); i-- > 0;) {
    if (nodes[i].calls > 0 && context.wants(nodes[i].frame.module)) is_listed[i] = true;
    if (is_listed[i] && nodes[i].parent != kNoNode) is_listed[nodes[i].parent] = true;
  }
  return is_listed;
}

// Gives each function's folded calls a node under a placeholder, so that the roots of a bottom-up tree are whole.
void unfold(Thread& thread) {
  const auto placeholder = static_cast<u32>(thread.stacks.size());
  for (StackNode& node : thread.stacks) {
    if (node.frame == kFoldedCalls) node.calls = node.self = 0;
  }
  if (!thread.folded.empty()) thread.stacks.push_back({kFoldedCalls});
  for (const FoldedTotal& total : thread.folded) {
    if (total.caller.module == kNoModule) thread.stacks.push_back({total.callee, placeholder, total.calls, total.self});
  }
}

// Climbs all stacks at once. A row owns a range of the climbers: those whose frames so far spell its path.
class Climbers {
 public:
  Climbers(const Context& context, const Thread& thread)
      : nodes_(thread.stacks), weights_(node_values(thread, context.request.metric)), functions_(nodes_.size()) {
    const bool wants_any_metric = context.request.metric == kInstructions;
    std::vector<bool> has_value(weights_.begin(), weights_.end());
    for (const Series& series : wants_any_metric ? thread.series : std::span<const Series>()) {
      for (const Series::Row& row : series.rows) has_value[row.place] = true;
    }
    std::vector<bool> is_wanted;
    for (u32 i = 0; i < nodes_.size(); i++) {
      const u32 function = functions_[i] = frames_.intern(nodes_[i].frame);
      if (function == is_wanted.size()) is_wanted.push_back(context.wants(nodes_[i].frame));
      if (is_wanted[function] && (has_value[i] || (wants_any_metric && nodes_[i].calls > 0)))
        climbers_.push_back({function, i, i});
    }
  }

  TreeRows roots() { return group(0, climbers_.size()); }

  TreeRows callers_of(const TreeRow& row) {
    for (Climber& climber : range(row.first, row.last)) {
      climber.at = nodes_[climber.at].parent;
      climber.function = climber.at == kNoNode ? FrameIndex::kAbsent : functions_[climber.at];
    }
    return group(row.first, row.last);
  }

  // Of the nodes at which the row's stacks end.
  u64 sum(const TreeRow& row, const std::vector<u64>& values) {
    u64 total = 0;
    for (const Climber& climber : range(row.first, row.last)) add_to(total, values[climber.start]);
    return total;
  }

 private:
  struct Climber {
    u32 function;  // of the node `at`
    u32 at;
    u32 start;
  };

  std::span<Climber> range(u32 first, u32 last) { return std::span(climbers_).subspan(first, last - first); }

  TreeRows group(u32 first, u32 last) {
    std::ranges::sort(range(first, last), {}, &Climber::function);
    TreeRows rows;
    for (u32 i = first; i < last && climbers_[i].at != kNoNode; i++) {
      const Climber& climber = climbers_[i];
      if (i == first || climber.function != climbers_[i - 1].function) {
        rows.push_back({.frame = frames_[climber.function], .first = i});
      }
      add_to(rows.back().weight, weights_[climber.start]);
      rows.back().last = i + 1;
    }
    return rows;
  }

  const std::vector<StackNode>& nodes_;
  std::vector<u64> weights_;
  FrameIndex frames_;
  std::vector<u32> functions_;
  std::vector<Climber> climbers_;
};

// The programs in the order of their start, each as a node under the program that its process ran before it, or else
// under the one that its parent was running.
std::vector<StackNode> process_tree(const std::vector<Process>& processes) {
  std::vector<StackNode> nodes;
  std::map<u64, u32> running;
  for (const Process& process : processes) {
    const auto before = running.find(process.id);
    const bool is_exec = process.id != 0 && before != running.end() && processes[before->second].exit.empty() &&
                         processes[before->second].parent == process.parent &&
                         processes[before->second].order < process.order;
    const auto above = is_exec ? before : (process.parent == 0 ? running.end() : running.find(process.parent));
    nodes.push_back({.parent = above == running.end() ? kNoNode : above->second});
    running[process.id] = nodes.size() - 1;
  }
  return nodes;
}

// Only threads have the other metrics. Empty unless each thread belongs to exactly one row.
std::vector<u64> process_values(const Profile& profile, const std::vector<Process>& processes,
                                std::string_view metric) {
  std::vector<u64> values(processes.size());
  if (metric == kInstructions) {
    std::ranges::transform(processes, values.begin(), &Process::instructions);
    return values;
  }
  std::multimap<std::pair<u64, std::string_view>, size_t> rows;
  for (size_t i = 0; i < processes.size(); i++)
    rows.emplace(std::pair(processes[i].id, std::string_view(processes[i].name)), i);
  for (const Thread& thread : profile.threads) {
    if (rows.count({thread.process, thread.program}) != 1) return {};
    add_to(values[rows.find({thread.process, thread.program})->second], total_of(thread, metric));
  }
  return has_stacks(profile) ? values : std::vector<u64>();
}

Cell exit_cell(const Process& process) {
  if (process.exit.empty()) return {};
  const bool is_status = process.exit.size() <= 3 && process.exit.find_first_not_of("0123456789") == std::string::npos;
  return is_status ? Cell(table::Id{std::stoull(process.exit)}) : process.exit;
}

}  // namespace

View top_down(Context& context) {
  require_stacks(context.profile, "--by top-down");
  context.focus(context.request.focus);
  context.focus(context.request.functions);
  const StackExactness exactness(context.profile);
  const Thread thread = take_merged_thread(context);
  const std::vector<StackNode>& nodes = thread.stacks;
  const std::vector<u64> weights = inclusive_values(nodes, wanted_node_values(context, thread, context.chosen));
  std::vector<u32> ends(nodes.size());
  u32 entered = 0;
  walk_tree(nodes, [&](u32) { entered++; }, [&](u32 node) { ends[node] = entered; });

  const std::vector<bool> is_listed = listed_nodes(context, thread, weights);
  const auto rows_in = [&](u32 first, u32 last) {
    TreeRows rows;
    for (u32 i = first; i < last; i = ends[i]) {
      if (is_listed[i]) rows.push_back({nodes[i].frame, weights[i], i, ends[i]});
    }
    return rows;
  };
  GrownTree tree = grow_tree(rows_in(0, nodes.size()), context.limit, context.request.depth,
                             [&](const TreeRow& row) { return rows_in(row.first + 1, row.last); });

  const Rows rows(context, std::move(tree.rows));
  const std::vector<bool> exact = exactness.of_nodes(nodes);
  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    Values& values = rows.values(metric);
    if (context.needs_every_field() || context.is_in_text(metric)) {
      const std::vector<u64> self = wanted_node_values(context, thread, metric);
      const std::vector<u64> others = metric == context.chosen ? std::vector<u64>() : inclusive_values(nodes, self);
      for (const TreeRow& row : rows.candidates()) {
        values.self.push_back(self[row.first]);
        values.inclusive.push_back((metric == context.chosen ? weights : others)[row.first]);
      }
    }
    for (const TreeRow& row : rows.candidates()) {
      values.is_inclusive_exact.push_back(exact[row.first]);
      const bool is_estimate = exactness.estimates().has(row.frame, Estimate::path_self, context.metrics[metric].name);
      values.is_self_exact.push_back(exact[row.first] && !is_estimate);
    }
  }
  // A frame of a module that is left out still shows how often it was called.
  std::vector<u64>& calls = rows.values(context.index_of(kCalls)).self;
  calls.clear();
  for (const TreeRow& row : rows.candidates()) calls.push_back(nodes[row.first].calls);

  Columns columns = first_columns(context, rows);
  columns.push_back(rows.column(context.chosen, Scope::inclusive, "inclusive"));
  columns.push_back(rows.share_column(context.chosen, Scope::inclusive));
  rows.add_prominent_columns(columns, Scope::inclusive);
  columns.push_back(rows.column(context.chosen, Scope::self, "self"));
  add_last_columns(columns, context, rows);
  return tree_view(rows, std::move(columns), tree.left_out);
}

View bottom_up(Context& context) {
  const u64 depth = context.request.depth == 0 ? kBottomUpDepth : context.request.depth;
  if (depth > kMaxBottomUpDepth) fail("a bottom-up tree has {} levels at most; lower --depth", kMaxBottomUpDepth);
  require_stacks(context.profile, "--by bottom-up");
  context.focus(context.request.focus);
  const StackExactness exactness(context.profile);
  Thread thread = take_merged_thread(context);
  unfold(thread);
  Climbers climbers(context, thread);
  GrownTree tree =
      grow_tree(climbers.roots(), context.limit, depth, [&](const TreeRow& row) { return climbers.callers_of(row); });

  const Rows rows(context, std::move(tree.rows));
  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    const std::string& name = context.metrics[metric].name;
    if (!context.needs_every_field() && !context.is_in_text(metric) && name != kCalls) continue;
    const std::vector<u64> self = node_values(thread, name);
    Frame root;
    for (const TreeRow& row : rows.candidates()) {
      if (row.depth == 0) root = row.frame;
      rows.values(metric).self.push_back(climbers.sum(row, self));
      rows.values(metric).is_self_exact.push_back(row.depth == 0 ? exactness.of_self(root, name)
                                                                 : exactness.of_paths_to(root));
    }
  }
  Columns columns = first_columns(context, rows);
  rows.add_main_columns(columns);
  add_last_columns(columns, context, rows);
  return tree_view(rows, std::move(columns), tree.left_out);
}

View by_process(Context& context) {
  Profile& profile = context.profile;
  if (profile.processes.empty()) {
    fail("the profile lists no processes, as after --thread or --region, or if tally 1.0 recorded it; try --by thread");
  }
  std::vector<Process>& processes = profile.processes;
  std::ranges::stable_sort(processes, {}, &Process::order);
  const std::vector<StackNode> nodes = process_tree(processes);
  const std::vector<u64> own = process_values(profile, processes, context.request.metric);
  if (own.empty()) fail("{} is not known for each process of this profile; try --by thread", context.request.metric);
  const std::vector<u64> weights = inclusive_values(nodes, own);
  const ChildLists lists(nodes);
  const auto rows_from = [&](u32 first) {
    TreeRows rows;
    for (u32 i = first; i != kNoNode; i = lists.of[i].next_sibling) rows.push_back({.weight = weights[i], .first = i});
    return rows;
  };
  GrownTree tree = grow_tree(rows_from(lists.first_root), context.limit, context.request.depth,
                             [&](const TreeRow& row) { return rows_from(lists.of[row.first].first_child); });

  const Rows rows(context, std::move(tree.rows));
  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    const std::vector<u64> self = process_values(profile, processes, context.metrics[metric].name);
    if (self.empty()) continue;
    const std::vector<u64> inclusive = inclusive_values(nodes, self);
    for (const TreeRow& row : rows.candidates()) {
      rows.values(metric).self.push_back(self[row.first]);
      rows.values(metric).inclusive.push_back(inclusive[row.first]);
    }
  }
  const auto process = [&](auto get) {
    return rows[([&processes, get](const TreeRow& row) { return std::invoke(get, processes[row.first]); })];
  };
  Columns columns = {
      {"depth", "", rows[([](const TreeRow& row) { return u64{row.depth}; })]},
      {"process", "", process([](const Process& p) { return table::Id{p.id}; })},
      {"parent", "", process([](const Process& p) { return p.parent == 0 ? Cell() : table::Id{p.parent}; })},
      {"name", "", process(&Process::name)},
  };
  rows.add_main_columns(columns);
  columns.push_back({"", "process", columns[1].cell});
  columns.push_back({.key = "exit", .heading = "exit", .cell = process(exit_cell), .is_figure = true});
  columns.push_back({"command", "", process([](const Process& p) { return p.command.empty() ? Cell() : p.command; })});
  const auto text = [&processes, is_flat = !context.request.sort.empty()](const TreeRow& row) {
    const Process& p = processes[row.first];
    return indented(is_flat ? 0 : row.depth, p.command.empty() ? p.name : command_text(p.command));
  };
  columns.push_back({"", "program", rows[text], table::Fit::name});
  return tree_view(rows, std::move(columns), tree.left_out);
}

}  // namespace tally::report
