#include "views/report/report.h"

#include <algorithm>
#include <limits>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/text.h"
#include "profile/model/query.h"
#include "views/report/notes.h"
#include "views/report/view.h"

namespace tally::report {
namespace {

// The options that only some views take.
constexpr u8 kFocus = 1;
constexpr u8 kFunction = 2;
constexpr u8 kDepth = 4;

struct ViewKind {
  std::string_view name;
  View (*make)(Subject&);
  u8 options = 0;
  size_t text_rows = 30;
};

constexpr ViewKind kViews[] = {
    {"function", by_function, kFocus | kFunction},
    {"module", by_module, kFocus},
    {"thread", by_thread, kFocus},
    {"line", by_line},
    {"file", by_file},
    {"instruction", by_instruction, kFunction},
    {"branch", by_branch, kFunction},
    {"callers", by_callers, kFocus | kFunction},
    {"callees", by_callees, kFocus | kFunction},
    {"top-down", top_down, kFocus | kFunction | kDepth, 80},
    {"bottom-up", bottom_up, kFocus | kFunction | kDepth, 80},
};

const ViewKind& view_for(const Request& request) {
  const ViewKind* kind = std::ranges::find(kViews, request.view, &ViewKind::name);
  if (kind == std::end(kViews)) fail("there is no view '{}'; see `tally report --help`", request.view);
  if (!request.focus.empty() && (kind->options & kFocus) == 0) {
    fail("--by {} cannot take --focus, since stacks count whole functions; use --by function{}", request.view,
         (kind->options & kFunction) != 0 ? ", or --function for a function's own code" : "");
  }
  if (!request.functions.empty() && (kind->options & kFunction) == 0) {
    fail("--by {} cannot take --function; see `tally report --help`", request.view);
  }
  if (request.depth != 0 && (kind->options & kDepth) == 0) fail("--depth is for --by top-down and --by bottom-up");
  return *kind;
}

std::vector<std::string> heading_of(const Subject& subject) {
  constexpr size_t kMaxLabels = 12;
  const Profile& profile = subject.profile;
  std::vector<std::string> lines;
  if (!profile.commands.empty()) {
    const size_t others = profile.commands.size() - 1;
    lines.push_back(command_text(profile.commands.front()) +
                    (others > 0 ? fmt::format("  (and {} more)", with_separators(others)) : ""));
  }
  std::vector<std::string> labels;
  for (const Label& label : std::span(profile.labels).first(std::min(profile.labels.size(), kMaxLabels))) {
    labels.push_back(label.key + "=" + label.value);
  }
  if (!labels.empty()) lines.push_back(command_text(labels) + (profile.labels.size() > kMaxLabels ? " ..." : ""));

  const u64 whole = instruction_total(profile);
  std::string total = with_separators(whole) + " instructions";
  if (profile.runs != 1) total += fmt::format(" in {} runs", with_separators(profile.runs));
  if (subject.total != whole) {
    total += fmt::format(", of which {} ({}) are in focus", with_separators(subject.total),
                         share_text(subject.total, whole));
  }
  lines.push_back(total);
  return lines;
}

void write_text(const Subject& subject, const View& view, OutputFile& out) {
  const table::Terminal terminal = table::terminal_at(out.path());
  for (const std::string& line : heading_of(subject)) {
    out.write(table::fit_to(printable(line), terminal.width, table::Fit::keep_start) + "\n");
  }
  out.write("\n");
  table::write_text(view.table, terminal, out);
  if (view.table.rows == 0) out.write("No rows.\n");
  if (view.rows_left_out > 0) {
    out.write(fmt::format("... and {}{} more; --top 0 shows all\n", view.may_have_more ? "at least " : "",
                          with_separators(view.rows_left_out)));
  }
  if (!view.hint.empty()) out.write("\n" + printable(view.hint) + "\n");
  const std::vector<std::string> notes = gap_notes(subject.profile);
  if (!notes.empty()) out.write("\n");
  for (const std::string& note : notes) {
    out.write(fmt::format("{} {}\n", terminal.colour ? "\033[33mnote:\033[0m" : "note:", printable(note)));
  }
}

}  // namespace

std::vector<std::string> view_names() {
  std::vector<std::string> names;
  for (const ViewKind& kind : kViews) names.emplace_back(kind.name);
  return names;
}

void write_report(Profile profile, const Request& request, OutputFile& out) {
  const ViewKind& kind = view_for(request);
  const u64 top = request.top.value_or(request.format == "text" ? kind.text_rows : 0);
  Subject subject(std::move(profile), request, top == 0 ? std::numeric_limits<size_t>::max() : top);
  const View view = kind.make(subject);
  for (const std::string& advice : view.advice) tell_user(advice);
  if (request.format == "text") return write_text(subject, view, out);
  for (const std::string& note : gap_notes(subject.profile)) tell_user("note: " + note);
  if (request.format == "csv") return table::write_csv(view.table, out);
  table::write_json(view.table, out);
  out.write("\n");
}

}  // namespace tally::report
