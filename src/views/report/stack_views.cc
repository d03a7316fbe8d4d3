// Threads, and the callers and callees of functions.
#include <fmt/core.h>

#include <algorithm>

#include "profile/analysis/stacks.h"
#include "profile/model/enum_names.h"
#include "profile/model/frame_index.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/report/view.h"

#include "base/support/text.h"

namespace tally::report {
namespace {

using table::Cell;
using table::Column;

struct ThreadRow {
  const Thread* thread = nullptr;
  std::vector<Frame> open;
  u64 whole_weight = 0;  // before --focus and --module
  u64 instructions = 0;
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

void add_activation_columns(std::vector<Column>& columns, const Rows<ThreadRow>& rows, bool in_text) {
  const auto add = [&](const char* key, Cell (*cell)(const Activations&, u64 weight)) {
    const auto if_any = [cell](const ThreadRow& row) {
      return row.thread->activations.count == 0 ? Cell() : cell(row.thread->activations, row.whole_weight);
    };
    columns.push_back({key, in_text ? key : "", rows[if_any]});
  };
  add("count", [](const Activations& runs, u64) -> Cell { return runs.count; });
  add("least", [](const Activations& runs, u64) -> Cell { return runs.least; });
  add("mean", [](const Activations& runs, u64 weight) -> Cell {
    return static_cast<double>(weight) / static_cast<double>(runs.count);
  });
  add("greatest", [](const Activations& runs, u64) -> Cell { return runs.greatest; });
}

// `end` is the end of an arc that the user names. With no --function, --focus names it.
View arcs_view(Subject& subject, Frame CallArc::* end, Frame CallArc::* other_end, const char* other_heading) {
  const Request& request = subject.request;
  if (!request.functions.empty()) subject.focus(request.focus);
  const FunctionFilter filter(subject.profile.modules, request.functions.empty() ? request.focus : request.functions);
  filter.require_matches();
  const bool stacks = has_stacks(subject.profile);
  std::vector<CallArc> arcs = stacks ? call_arcs(subject.profile) : edge_arcs(subject.profile);

  FrameIndex functions;
  std::vector<bool> is_wanted;
  std::erase_if(arcs, [&](const CallArc& arc) {
    const u32 id = functions.intern(arc.*end);
    if (id == is_wanted.size()) {
      is_wanted.push_back(subject.wants((arc.*end).module) &&
                          (filter.empty() || filter.matches(subject.profile, arc.*end)));
    }
    return !is_wanted[id] || (arc.calls | arc.inclusive) == 0;
  });
  const Rows rows(std::move(arcs), subject.limit, stacks ? &CallArc::inclusive : &CallArc::calls);

  std::vector<Column> columns;
  add_function_fields(columns, subject, rows[&CallArc::caller], "caller_");
  add_function_fields(columns, subject, rows[&CallArc::callee], "callee_");
  if (stacks) {
    columns.push_back({"inclusive", "inclusive", rows[&CallArc::inclusive]});
    columns.push_back(share_column(subject, rows[&CallArc::inclusive]));
  }
  columns.push_back({"calls", "calls", rows[&CallArc::calls]});
  columns.push_back(name_column(subject, rows[end], "function"));
  columns.push_back(module_column(subject, rows[other_end]));
  columns.push_back(name_column(subject, rows[other_end], other_heading));
  return rows.view(std::move(columns));
}

}  // namespace

View by_thread(Subject& subject) {
  const Profile& profile = subject.profile;
  require_stacks(profile, "--by thread");
  std::vector<ThreadRow> list;
  list.reserve(profile.threads.size());
  for (const Thread& thread : profile.threads) {
    list.push_back({&thread, open_frames(thread), instruction_total(thread)});
  }
  subject.focus(subject.request.focus);
  subject.weigh_wanted_modules_only();
  for (ThreadRow& row : list) row.instructions = instruction_total(*row.thread);
  std::erase_if(list, [](const ThreadRow& row) { return row.instructions == 0; });
  const bool has_interrupts =
      std::ranges::any_of(list, [](const ThreadRow& row) { return row.thread->activations.count > 0; });
  const Rows rows(std::move(list), subject.limit, &ThreadRow::instructions);

  std::vector<Column> columns = {
      {"process", "process", rows[([](const ThreadRow& row) { return table::Id{row.thread->process}; })]},
      {"thread", "thread", rows[([](const ThreadRow& row) { return table::Id{row.thread->id}; })]},
      {"kind", "kind", rows[([](const ThreadRow& row) { return std::string(word_for(row.thread->kind)); })]},
      {"name", "name", rows[([](const ThreadRow& row) { return row.thread->name; })], table::Fit::keep_start},
      {"instructions", "instructions", rows[&ThreadRow::instructions]},
      share_column(subject, rows[&ThreadRow::instructions]),
  };
  add_activation_columns(columns, rows, has_interrupts);
  columns.push_back({"stack", "", rows[([&profile](const ThreadRow& row) { return names_of(profile, row.open); })]});
  columns.push_back({"", "open at the end",
                     rows[([&profile](const ThreadRow& row) { return short_stack(profile, row.open); })],
                     table::Fit::keep_end});
  return rows.view(std::move(columns));
}

View by_callers(Subject& subject) { return arcs_view(subject, &CallArc::callee, &CallArc::caller, "called by"); }
View by_callees(Subject& subject) { return arcs_view(subject, &CallArc::caller, &CallArc::callee, "calls to"); }

}  // namespace tally::report
