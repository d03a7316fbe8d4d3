// Views of a run's parts: its threads, its regions and its system calls.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/select.h"
#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/enum_names.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/report/view.h"
#include "views/source/positions.h"

namespace tally::report {
namespace {

using table::Cell;
using table::Column;

// The metrics that a system call has, and their fields in its view.
constexpr std::pair<std::string_view, std::string_view> kSystemCallFields[] = {
    {kSystemCalls, "count"}, {"syscall_errors", "errors"}, {kCpuTime, kCpuTime}, {"wait_ns", "wait_ns"}};

// How often something ran, and its instructions in all.
struct Runs {
  Activations activations;
  u64 instructions = 0;
};

Column count_column(const Context& context, const std::function<Runs(size_t)>& runs, bool is_in_text) {
  const auto count = [runs, per = context.per](size_t row) {
    return runs(row).activations.count == 0 ? Cell() : table::Amount{runs(row).activations.count, per};
  };
  return {"count", is_in_text ? "count" : "", count};
}

void add_cost_columns(Columns& columns, const std::function<Runs(size_t)>& runs, bool is_in_text) {
  const auto add = [&](const char* key, Cell (*cell)(const Runs&)) {
    columns.push_back({key, is_in_text ? key : "", [runs, cell](size_t row) { return cell(runs(row)); }});
  };
  add("least", [](const Runs& r) { return r.activations.greatest == 0 ? Cell() : r.activations.least; });
  add("mean", [](const Runs& r) {
    return r.activations.count == 0 ? Cell() : table::Amount{r.instructions, r.activations.count};
  });
  add("greatest", [](const Runs& r) { return r.activations.greatest == 0 ? Cell() : r.activations.greatest; });
}

// What a thread's row shows of the whole run, whatever --focus and --module leave of its counts.
struct ThreadRow {
  size_t index = 0;
  std::vector<Frame> open;
  Runs runs;
};

std::vector<std::string> names_of(const Profile& profile, std::span<const Frame> frames) {
  std::vector<std::string> names;
  for (const Frame frame : frames) names.push_back(frame_name(profile, frame));
  return names;
}

std::vector<std::string> short_stack(const Profile& profile, std::span<const Frame> frames) {
  constexpr size_t kOuter = 8;
  constexpr size_t kInner = 24;
  if (frames.size() <= kOuter + kInner + 1) return names_of(profile, frames);
  std::vector<std::string> names = names_of(profile, frames.first(kOuter));
  names.push_back(fmt::format("[{} more]", with_separators(frames.size() - kOuter - kInner)));
  std::ranges::move(names_of(profile, frames.last(kInner)), std::back_inserter(names));
  return names;
}

// The fields that firmware has are there in every profile, so that a script finds the same ones in each.
void add_figure_columns(Columns& columns, const Profile& profile, const Rows<ThreadRow>& rows) {
  std::map<std::string, std::pair<bool, bool>> names{{"switches", {}}, {"stack_bytes", {}}, {"cpu", {}}};
  for (const Thread& thread : profile.threads) {
    for (const Figure& figure : thread.figures) {
      auto& [is_used, has_place] = names[figure.name];
      is_used = true;
      has_place |= figure.place.module != kNoModule;
    }
  }
  for (const auto& [name, use] : names) {
    if (std::ranges::count(columns, name, &Column::key) > 0) continue;
    const auto find = [&profile, name = name](const ThreadRow& row) {
      const std::vector<Figure>& figures = profile.threads[row.index].figures;
      const auto found = std::ranges::find(figures, name, &Figure::name);
      return found == figures.end() ? nullptr : &*found;
    };
    const auto value = [find](const ThreadRow& row) { return find(row) == nullptr ? Cell() : find(row)->value; };
    const auto place = [find, &profile](const ThreadRow& row) {
      const Frame at = find(row) == nullptr ? Frame() : find(row)->place;
      return at.module == kNoModule ? Cell() : place_name(profile.modules[at.module], at.address);
    };
    columns.push_back({name, use.first ? name : "", rows[value]});
    if (use.second)
      columns.push_back(
          {.key = name + "_at", .heading = "at", .cell = rows[place], .fit = table::Fit::keep_start, .is_minor = true});
  }
}

// A crash is what a person looks for first, and a narrow terminal has no room for its column.
std::vector<std::string> describe_faults(const Context& context) {
  constexpr size_t kMostThreads = 10;
  const Profile& profile = context.profile;
  symbols::Binaries binaries(profile, context.request.search);
  source::Positions positions(profile, binaries);
  std::vector<std::string> lines;
  for (const Thread& thread : profile.threads) {
    const auto faults = std::ranges::find(thread.figures, "faults", &Figure::name);
    if (faults == thread.figures.end() || faults->place.module == kNoModule || lines.size() == kMostThreads) continue;
    const u32 position = positions.at(faults->place);
    const source::Line line = position != source::kNone ? positions.line(positions[position].line) : source::Line();
    lines.push_back(fmt::format("{} last faulted at {}{}; open at the end: {}", thread.name,
                                place_name(profile.modules[faults->place.module], faults->place.address),
                                line.file.empty() ? "" : fmt::format(" ({}:{})", line.file, line.number),
                                fmt::join(short_stack(profile, open_frames(thread)), " > ")));
  }
  return lines;
}

}  // namespace

View by_thread(Context& context) {
  const Profile& profile = context.profile;
  require_stacks(profile, "--by thread");
  std::vector<ThreadRow> list;
  list.reserve(profile.threads.size());
  for (const Thread& thread : profile.threads)
    list.push_back({list.size(), open_frames(thread), {thread.activations, instruction_total(thread)}});
  std::vector<std::string> faults = describe_faults(context);
  // --focus can renumber the modules.
  const auto whole = std::make_shared<Profile>(
      Profile{.modules = context.request.focus.empty() ? std::vector<Module>() : profile.modules});
  const Profile& named = context.request.focus.empty() ? profile : *whole;
  context.focus(context.request.focus);

  const Rows rows(context, std::move(list));
  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    for (const Thread& thread : profile.threads) {
      u64& total = rows.values(metric).self.emplace_back();
      for (const u64 value : wanted_node_values(context, thread, metric)) add_to(total, value);
    }
  }
  const bool is_split_by_frames = !context.request.focus.empty() || !context.request.modules.empty();
  const bool is_exact =
      !is_split_by_frames || (!has_gap(profile, GapKind::stacks_lost) &&
                              (context.request.modules.empty() || !has_gap(profile, GapKind::stacks_folded)));
  for (size_t metric = 0; metric < context.metrics.size() && !is_exact; metric++)
    rows.values(metric).is_self_exact.resize(profile.threads.size());
  rows.keep_hottest(Scope::self, [&](size_t i) { return rows.is_counted(i); });

  const auto thread = [&rows, &profile](auto get) {
    return rows[([&profile, get](const ThreadRow& row) { return std::invoke(get, profile.threads[row.index]); })];
  };
  std::set<std::string_view> programs;
  for (const Thread& each : profile.threads) programs.insert(each.program);
  Columns columns = {
      {"process", "process", thread([](const Thread& t) { return table::Id{t.process}; })},
      {"thread", "thread", thread([](const Thread& t) { return table::Id{t.id}; })},
      {"kind", "kind", thread([](const Thread& t) { return std::string(word_for(t.kind)); })},
      {"name", "name", thread(&Thread::name), table::Fit::keep_start},
      {"", programs.size() > 1 ? "program" : "", thread(&Thread::program), table::Fit::keep_start},
  };
  rows.add_main_columns(columns);
  const bool has_interrupts =
      std::ranges::any_of(profile.threads, [](const Thread& t) { return t.activations.count > 0; });
  columns.push_back(count_column(context, rows[&ThreadRow::runs], has_interrupts));
  add_cost_columns(columns, rows[&ThreadRow::runs], has_interrupts);
  columns.push_back({"stack", "", rows[([whole, &named](const ThreadRow& row) { return names_of(named, row.open); })]});
  columns.push_back({"program", "", thread([](const Thread& t) { return t.program.empty() ? Cell() : t.program; })});
  columns.push_back({"exact", "", [is_exact](size_t) { return is_exact; }});
  add_figure_columns(columns, profile, rows);
  columns.push_back({"", "open at the end",
                     rows[([whole, &named](const ThreadRow& row) { return short_stack(named, row.open); })],
                     table::Fit::keep_end});
  View view = rows.view(std::move(columns));
  view.hints = std::move(faults);
  return view;
}

View by_region(Context& context) {
  const Profile& profile = context.profile;
  require_regions(profile);
  const Rows rows(context, profile.regions);
  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    rows.values(metric).self = region_values(profile, context.metrics[metric].name);
  }
  rows.keep_hottest(Scope::self,
                    [&](size_t i) { return rows.is_counted(i) || profile.regions[i].activations.count > 0; });
  const auto runs = [rows, instructions = context.index_of(kInstructions)](size_t row) {
    const size_t region = rows.candidate_at(row);
    return Runs{rows.candidates()[region].activations, rows.values(instructions).self[region]};
  };
  Columns columns = {{"name", "", rows[&Region::name]}, count_column(context, runs, true)};
  rows.add_main_columns(columns);
  add_cost_columns(columns, runs, true);
  columns.push_back({"", "region", rows[&Region::name], table::Fit::name});
  return rows.view(std::move(columns));
}

View by_system_call(Context& context) {
  require_metric(context.profile, kSystemCalls);
  context.focus(context.request.focus);
  const Profile& profile = context.profile;
  std::map<std::string, std::vector<u64>> sums;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    for (const Series& series : profile.modules[id].series) {
      if (series.system_call.empty() || !context.wants(id)) continue;
      std::vector<u64>& sum = sums.try_emplace(series.system_call, context.metrics.size()).first->second;
      add_to(sum[context.index_of(series.metric)], total_of(series));
    }
  }
  std::vector<std::string> names;
  names.reserve(sums.size());
  for (const auto& [name, sum] : sums) names.push_back(name);
  const Rows rows(context, std::move(names));

  // Unless another metric was asked for, the most frequent call comes first.
  if (context.request.metric == kInstructions) context.chosen = context.index_of(kSystemCalls);
  Columns columns = {{"name", "", rows[std::identity()]}};
  bool has_chosen = false;
  for (const auto& [name, key] : kSystemCallFields) {
    const size_t metric = context.index_of(name);
    if (metric == context.metrics.size()) {
      columns.push_back({std::string(key), "", [](size_t) { return Cell(); }});
      continue;
    }
    for (const auto& [call, sum] : sums) rows.values(metric).self.push_back(sum[metric]);
    if (has_gap(profile, GapKind::functions_only) && has_gap(profile, GapKind::stacks_lost))
      rows.values(metric).is_self_exact.resize(sums.size());
    columns.push_back(rows.column(metric, Scope::self, std::string(key)));
    columns.back().key = key;
    if (metric == context.chosen) columns.push_back(rows.share_column(metric, Scope::self));
    has_chosen |= metric == context.chosen;
  }
  if (!has_chosen)
    fail("system calls have no {}; choose syscalls, syscall_errors, cpu_ns or wait_ns", context.request.metric);
  rows.keep_hottest(Scope::self, [](size_t) { return true; });
  columns.push_back({"exact", "", rows.is_exact(Scope::self)});
  columns.push_back({"", "system call", rows[std::identity()]});
  return rows.view(std::move(columns));
}

}  // namespace tally::report
