#include "views/report/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/text.h"
#include "binary/symbols/binary.h"
#include "profile/analysis/inlined.h"
#include "profile/model/query.h"
#include "views/report/notes.h"
#include "views/report/view.h"
#include "views/source/inlines.h"
#include "views/source/plt.h"

namespace tally::report {
namespace {

// The options that only some views take.
constexpr u8 kFocus = 1;
constexpr u8 kFunction = 2;
constexpr u8 kDepth = 4;
constexpr u8 kModule = 8;
constexpr u8 kSort = 16;
// A view of single instructions finds inlined functions itself.
constexpr u8 kByAddress = 32;
// Functions are its rows or frames.
constexpr u8 kFrames = 64;
constexpr u8 kFlat = kModule | kSort;

struct ViewKind {
  std::string_view name;
  View (*make)(Context&);
  u8 options = 0;
  size_t text_rows = 30;
};

constexpr ViewKind kViews[] = {
    {"function", by_function, kFrames | kFlat | kFocus | kFunction},
    {"module", by_module, kFlat | kFocus},
    {"thread", by_thread, kFrames | kFlat | kFocus},
    {"process", by_process, kSort | kDepth, 80},
    {"region", by_region, kSort},
    {"syscall", by_system_call, kFlat | kFocus},
    {"line", by_line, kFlat},
    {"file", by_file, kFlat},
    {"coverage", by_coverage, kFlat},
    {"instruction", by_instruction, kByAddress | kFlat | kFunction},
    {"branch", by_branch, kByAddress | kFlat | kFunction},
    {"callers", by_callers, kFrames | kFlat | kFocus | kFunction},
    {"callees", by_callees, kFrames | kFlat | kFocus | kFunction},
    {"top-down", top_down, kFrames | kModule | kFocus | kFunction | kDepth, 80},
    {"bottom-up", bottom_up, kFrames | kModule | kFocus | kFunction | kDepth, 80},
};

const ViewKind& view_for(const Request& request) {
  const ViewKind* kind = std::ranges::find(kViews, request.view, &ViewKind::name);
  if (kind == std::end(kViews)) fail("there is no view '{}'; see `tally report --help`", request.view);
  if (!request.focus.empty() && (kind->options & kFocus) == 0) {
    fail("--by {} cannot take --focus; use --by function{}", request.view,
         (kind->options & kFunction) != 0 ? ", or --function for a function's own code" : "");
  }
  const auto refuse = [&](bool is_given, u8 option, std::string_view flag, std::string_view way_out) {
    if (is_given && (kind->options & option) == 0) fail("--by {} cannot take {}; {}", request.view, flag, way_out);
  };
  refuse(!request.functions.empty(), kFunction, "--function", "see `tally report --help`");
  refuse(!request.modules.empty(), kModule, "--module", "see `tally report --help`");
  refuse(request.depth != 0, kDepth, "--depth", "that is for top-down, bottom-up and process");
  refuse(!request.sort.empty(), kSort, "--sort", "order a tree with --metric");
  refuse(request.folds_plt, kFrames, "--fold-plt", "that is for the views of functions");
  return *kind;
}

// Orders the rows by a field, the greatest first and those with no value last, and keeps the first `limit`.
void sort_by_field(View& view, const Request& request, size_t limit) {
  table::Table& table = view.table;
  std::vector<std::string_view> numeric;
  for (const table::Column& column : table.columns) {
    bool is_numeric = !column.key.empty();
    for (size_t row = 0; is_numeric && row < table.rows; row++) {
      const table::Cell cell = column.cell(row);
      if (cell.index() == 0) continue;
      is_numeric = table::number_in(cell).has_value();
      break;
    }
    if (is_numeric) numeric.push_back(column.key);
  }
  if (std::ranges::count(numeric, request.sort) == 0) {
    const auto known = std::ranges::find_if(known_metrics(), [&](const KnownMetric& metric) {
      return !metric.flag.empty() &&
             (request.sort == metric.name || request.sort == fmt::format("inclusive_{}", metric.name));
    });
    fail("--by {} has no number '{}' in this profile{}; sort by one of {}", request.view, request.sort,
         known == known_metrics().end() ? "" : fmt::format(" (it needs `record {}`)", known->flag),
         fmt::join(numeric, ", "));
  }
  const auto field = std::ranges::find(table.columns, request.sort, &table::Column::key);
  std::vector<std::pair<long double, size_t>> keys(table.rows);
  for (size_t row = 0; row < table.rows; row++) keys[row] = {-table::number_in(field->cell(row)).value_or(-1), row};
  std::ranges::sort(keys);
  keys.resize(std::min(limit, keys.size()));
  view.rows_left_out += table.rows - keys.size();
  view.may_have_more = false;
  table.rows = keys.size();
  field->is_minor = false;
  if (field->heading.empty()) table.columns.insert(table.columns.begin(), {"", field->key, field->cell});
  const auto order = std::make_shared<decltype(keys)>(std::move(keys));
  for (table::Column& column : table.columns) {
    column.cell = [order, cell = std::move(column.cell)](size_t row) { return cell((*order)[row].second); };
  }
}

// Such as "1,200 instructions in 2 runs, of which 300 (25.0%) are in focus" or "cpu_ns: ~1.20 s (sampled, 900
// samples)".
std::string total_text(const Context& context, size_t index) {
  const Metric& metric = context.metrics[index];
  const u64 whole = context.whole_totals[index];
  const u64 total = context.totals[index];
  const auto amount = [&](u64 value) { return table::to_display(context.amount(index, value)); };
  std::string text = metric.name + ": " + amount(whole);
  if (metric.name == kInstructions) {
    text = amount(whole) + " instructions";
    if (!context.request.per.empty())
      text += fmt::format(" for each of {} calls of {}", with_separators(context.per), context.request.per);
    if (!context.request.part.empty()) text += " " + context.request.part;
    if (context.profile.runs != 1) text += fmt::format(" in {} runs", with_separators(context.profile.runs));
  }
  if (metric.kind != MetricKind::exact) text += " (" + describe_kind(metric) + ")";
  if (total != whole) text += fmt::format(", of which {} ({}) are in focus", amount(total), share_text(total, whole));
  return text;
}

std::vector<std::string> heading_of(const Context& context) {
  constexpr size_t kMaxLabels = 12;
  const Profile& profile = context.profile;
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

  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    if (context.is_in_text(metric) && (context.metrics[metric].name != kCalls || context.request.metric == kCalls))
      lines.push_back(total_text(context, metric));
  }
  return lines;
}

// A sampled figure has the same mark, which the heading explains.
bool has_inexact_row(const table::Table& table) {
  for (const table::Column& column : table.columns) {
    for (size_t row = 0; row < table.rows && !column.heading.empty(); row++) {
      const table::Cell cell = column.cell(row);
      const auto* amount = std::get_if<table::Amount>(&cell);
      if (amount == nullptr || amount->is_time || column.key == "ns_per_instruction") break;
      if (amount->is_estimate) return true;
    }
  }
  return false;
}

std::string inexact_mark_text(const Context& context) {
  const bool is_below_functions = context.request.view == "line" || !Estimates(context.profile).empty();
  return fmt::format("~ marks a figure that is not exact, because stacks {}are folded or lack frames\n",
                     is_below_functions ? "count whole functions, or " : "");
}

void write_text(const Context& context, const View& view, OutputFile& out) {
  const table::Terminal terminal = table::terminal_at(out.path());
  for (const std::string& line : heading_of(context)) {
    out.write(table::fit_to(printable(line), terminal.width, table::Fit::keep_start) + "\n");
  }
  out.write("\n");
  table::write_text(view.table, terminal, out);
  if (view.table.rows == 0) out.write("No rows.\n");
  if (view.rows_left_out > 0) {
    out.write(fmt::format("... and {}{} more; --top 0 shows all\n", view.may_have_more ? "at least " : "",
                          with_separators(view.rows_left_out)));
  }
  if (has_inexact_row(view.table)) out.write(inexact_mark_text(context));
  if (!view.hints.empty()) out.write("\n");
  for (const std::string& hint : view.hints) out.write(printable(hint) + "\n");
  const std::vector<std::string> notes = gap_notes(context.profile);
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

bool shows_ids(const Request& request) { return request.view == "thread" || request.view == "process"; }

void prepare_functions(Profile& profile, const Request& request, const std::vector<std::string>& threads) {
  const ViewKind& kind = view_for(request);
  std::vector<std::string> globs = request.functions;
  globs.insert(globs.end(), request.focus.begin(), request.focus.end());
  if (!request.per.empty()) globs.push_back(request.per);
  symbols::name_functions(profile, request.search, globs);

  const source::InlineChoice choice{request.inlines && (kind.options & kFrames) != 0,
                                    {request.functions, request.focus}};
  if ((kind.options & kByAddress) == 0 && (choice.is_all || !request.functions.empty() || !request.focus.empty())) {
    source::LaterChoice later{threads, request.focus};
    // A call tree takes --function as a focus, and a list of calls takes a lone --focus as --function.
    if (request.focus.empty() && kind.make == top_down) later.focus = request.functions;
    if (request.functions.empty() && (kind.make == by_callers || kind.make == by_callees)) later.focus.clear();
    for (const std::string& advice : source::add_inlined_frames(profile, request.search, choice, later)) {
      if (choice.is_all) tell_user(advice);
    }
  }
  if (request.folds_plt) source::fold_plt_stubs(profile, request.search);
}

void write_report(Profile profile, const Request& request, OutputFile& out) {
  const ViewKind& kind = view_for(request);
  const u64 top = request.top.value_or(request.format == "text" ? kind.text_rows : 0);
  constexpr size_t kAll = std::numeric_limits<size_t>::max();
  const size_t limit = top == 0 ? kAll : top;
  Context context(std::move(profile), request, request.sort.empty() ? limit : kAll);
  if ((kind.options & kByAddress) == 0) context.functions.require_matches();
  View view = kind.make(context);
  if (!request.sort.empty()) sort_by_field(view, request, limit);
  for (const std::string& advice : view.advice) tell_user(advice);
  if (request.format == "text") return write_text(context, view, out);
  for (const std::string& note : gap_notes(context.profile)) tell_user("note: " + note);
  for (const Metric& metric : context.metrics) {
    if (metric.kind == MetricKind::sampled)
      tell_user(fmt::format("note: {} is {}", metric.name, describe_kind(metric)));
  }
  if (request.format == "csv") return table::write_csv(view.table, out);
  table::write_json(view.table, out);
  out.write("\n");
}

}  // namespace tally::report
