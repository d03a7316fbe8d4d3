#include "views/diff/render.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <tuple>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/names/abridge.h"
#include "views/diff/changes.h"
#include "views/diff/line_table.h"
#include "views/report/table.h"

namespace tally::diff {
namespace {

using table::Cell;
using table::Change;
using table::Table;

constexpr size_t kOldNameWidth = 48;
constexpr size_t kMarkdownNameWidth = 120;

Change total_change(const Comparison& comparison, size_t measure) {
  return change_of(comparison.measures[measure], comparison.before.total[measure], comparison.after.total[measure]);
}

bool is_known(const Comparison& comparison, size_t measure) {
  return comparison.has_taken_branches || comparison.measures[measure].name != kTakenBranches;
}

std::string heading_of(const Metric& measure) {
  return measure.name == kTakenBranches ? "taken branches" : measure.name;
}

Cell finite_or_null(double value) { return std::isfinite(value) ? value : Cell(); }

Table totals_table(const Comparison& comparison) {
  std::vector<size_t> measures(comparison.measures.size());
  std::iota(measures.begin(), measures.end(), 0);
  std::erase_if(measures, [&](size_t measure) { return !is_known(comparison, measure); });
  const auto change = [&comparison, measures](size_t row) { return total_change(comparison, measures[row]); };
  return {
      {{"", "total", [&comparison, measures](size_t row) { return heading_of(comparison.measures[measures[row]]); }},
       {"", "old", [change](size_t row) { return amount_of(change(row), change(row).before); }},
       {"", "new", [change](size_t row) { return amount_of(change(row), change(row).after); }},
       {"", "change", change},
       {.heading = "%", .cell = [change](size_t row) { return percent_text(change(row)); }, .is_figure = true}},
      measures.size()};
}

Table functions_table(const Comparison& comparison, size_t rows, size_t name_width = 0) {
  const std::vector<FunctionChange>& functions = comparison.functions;
  Table table{.rows = rows};
  const auto add = [&](std::string key, std::string heading, auto cell) {
    table.columns.push_back({std::move(key), std::move(heading), cell});
  };
  const auto add_measure = [&](size_t index) {
    const Metric& measure = comparison.measures[index];
    const bool known = is_known(comparison, index);
    const bool is_shown =
        index == comparison.chosen || is_prominent(measure) || measure.name == kCalls || measure.name == kTakenBranches;
    const auto change = [&functions, &measure, index](size_t row) {
      return change_of(measure, functions[row].before[index], functions[row].after[index]);
    };
    add("old_" + measure.name, "", [=](size_t row) { return known ? change(row).before : Cell(); });
    add("new_" + measure.name, "", [=](size_t row) { return known ? change(row).after : Cell(); });
    add(measure.name + "_change", known && is_shown ? heading_of(measure) : "",
        [=](size_t row) { return known ? change(row) : Cell(); });
    if (index != comparison.chosen) return;
    add("", "%", [change](size_t row) { return percent_text(change(row)); });
    table.columns.back().is_figure = true;
    add("", "now", [change](size_t row) { return amount_of(change(row), change(row).after); });
  };
  add("name", "", [&functions](size_t row) { return functions[row].name; });
  add("module", "", [&functions](size_t row) { return functions[row].module; });
  add_measure(comparison.chosen);
  for (size_t index = 0; index < comparison.measures.size(); index++) {
    if (index != comparison.chosen) add_measure(index);
  }
  const auto text_or_null = [](const std::string& text) { return text.empty() ? Cell() : text; };
  add("old_name", "", [&functions, text_or_null](size_t row) { return text_or_null(functions[row].old_name); });
  add("inlining", "", [&functions, text_or_null](size_t row) { return text_or_null(functions[row].remark); });
  add("", "module", [&functions](size_t row) { return std::string(base_name(functions[row].module)); });
  table.columns.back().fit = table::Fit::keep_start;
  add("", "function", [&functions, name_width](size_t row) {
    return name_width == 0 ? functions[row].name : abridge(functions[row].name, name_width);
  });
  table.columns.back().fit = table::Fit::name;
  const auto remark = [&functions](size_t row) {
    const FunctionChange& function = functions[row];
    if (function.old_name.empty()) return function.remark;
    return fmt::format("{}{}was {}", function.remark, function.remark.empty() ? "" : "; ",
                       abridge(function.old_name, kOldNameWidth));
  };
  for (size_t row = 0; row < rows; row++) {
    if (functions[row].old_name.empty() && functions[row].remark.empty()) continue;
    table.columns.push_back({"", "remark", remark, table::Fit::keep_start});
    break;
  }
  return table;
}

struct BenchmarkRow {
  const Benchmark* benchmark;
  Change change;
  std::string result;  // empty with no gate, unless the benchmark is new or vanished
};

// What needs attention comes first: failures, and then the greatest growth.
std::vector<BenchmarkRow> benchmark_rows(const Comparison& comparison, const Presentation& presentation) {
  constexpr const char* kResults[] = {"passed", "no verdict", "failed"};
  std::vector<std::tuple<int, double, size_t>> order;
  std::vector<BenchmarkRow> rows;
  for (const Benchmark& benchmark : comparison.benchmarks) {
    const int verdict = presentation.gate ? static_cast<int>(presentation.outcome.benchmarks[rows.size()]) : 0;
    const Change change =
        change_of(comparison.measures[comparison.chosen], benchmark.before ? benchmark.before->cost.value : 0,
                  benchmark.after ? benchmark.after->cost.value : 0);
    order.emplace_back(-verdict, -percent_of(change), rows.size());
    rows.push_back(
        {&benchmark, change,
         !benchmark.after ? "vanished" : (!benchmark.before ? "new" : (presentation.gate ? kResults[verdict] : ""))});
  }
  std::ranges::sort(order);
  std::vector<BenchmarkRow> sorted;
  sorted.reserve(rows.size());
  for (const auto& key : order) sorted.push_back(rows[std::get<2>(key)]);
  return sorted;
}

Table benchmarks_table(const Comparison& comparison, const std::vector<BenchmarkRow>& rows) {
  const std::string& metric = comparison.request.metric;
  const auto cell = [&rows](Cell (*get)(const BenchmarkRow&)) {
    return [&rows, get](size_t row) { return get(rows[row]); };
  };
  using Row = const BenchmarkRow&;
  const bool has_other_runs = std::ranges::any_of(rows, [](Row r) {
    return r.benchmark->before && r.benchmark->after && r.benchmark->before->runs != r.benchmark->after->runs;
  });
  return {{{"name", "benchmark", cell([](Row r) -> Cell { return r.benchmark->name; }), table::Fit::name},
           {"old_" + metric, "old",
            cell([](Row r) { return r.benchmark->before ? amount_of(r.change, r.change.before) : Cell(); })},
           {"new_" + metric, "new",
            cell([](Row r) { return r.benchmark->after ? amount_of(r.change, r.change.after) : Cell(); })},
           {metric + "_change", "change", cell([](Row r) -> Cell { return r.change; })},
           {"percent", "", cell([](Row r) { return finite_or_null(percent_of(r.change)); })},
           {.heading = "%", .cell = cell([](Row r) -> Cell { return percent_text(r.change); }), .is_figure = true},
           {"old_count", has_other_runs ? "old count" : "",
            cell([](Row r) { return r.benchmark->before ? r.benchmark->before->runs : Cell(); })},
           {"new_count", has_other_runs ? "new count" : "",
            cell([](Row r) { return r.benchmark->after ? r.benchmark->after->runs : Cell(); })},
           {.key = "result",
            .heading = "result",
            .cell = cell([](Row r) { return r.result.empty() ? Cell() : r.result; }),
            .fit = table::Fit::keep_end,
            .is_figure = true}},
          rows.size()};
}

std::string verdict_text(const Comparison& comparison, const Presentation& presentation,
                         const std::vector<BenchmarkRow>& benchmarks) {
  const Verdict verdict = presentation.outcome.verdict;
  const double limit = presentation.gate->percent();
  const std::string& metric = comparison.request.metric;
  if (verdict == Verdict::none) return "No verdict.";
  const char* word = verdict == Verdict::passed ? "Passed" : "Failed";
  if (comparison.request.wants_benchmarks()) {
    const auto count = [&](const char* result) {
      return std::ranges::count(benchmarks, result, &BenchmarkRow::result);
    };
    std::string text =
        fmt::format("{}: {} of {} benchmarks grew by more than the limit of +{}% in {}", word, count("failed"),
                    std::ssize(benchmarks) - count("new") - count("vanished"), limit, metric);
    if (count("vanished") > 0) text += fmt::format("; {} vanished", count("vanished"));
    if (count("new") > 0) text += fmt::format("; {} new", count("new"));
    return text + ".";
  }
  const Change change = total_change(comparison, comparison.chosen);
  return fmt::format("{}: {} changed by {} ({}), {} the limit of +{}%.", word, metric, table::to_display(change),
                     percent_text(change), verdict == Verdict::passed ? "within" : "above", limit);
}

std::vector<std::pair<std::string, Cell>> side_fields(const Comparison& comparison, const Side& side) {
  std::vector<std::pair<std::string, Cell>> fields = {{"file", side.file}};
  for (size_t i = 0; i < comparison.measures.size(); i++) {
    fields.emplace_back(comparison.measures[i].name, is_known(comparison, i) ? side.total[i] : Cell());
  }
  fields.emplace_back("exact", side.exact);
  return fields;
}

// How many of `all` rows to show.
size_t rows_to_show(const Presentation& presentation, size_t all) {
  constexpr u64 kPageRows = 30;
  const u64 top = presentation.top.value_or(presentation.format == "json" ? 0 : kPageRows);
  return top == 0 ? all : std::min<size_t>(top, all);
}

void write_object(const Comparison& comparison, const Presentation& presentation, OutputFile& out) {
  const Outcome& outcome = presentation.outcome;
  const bool has_verdict = outcome.verdict != Verdict::none;
  std::vector<table::Member> members = {{"old", side_fields(comparison, comparison.before)},
                                        {"new", side_fields(comparison, comparison.after)}};
  const auto add = [&](std::string key, Cell cell) { members.push_back({std::move(key), std::move(cell)}); };
  for (size_t i = 0; i < comparison.measures.size(); i++) {
    add(comparison.measures[i].name + "_change", is_known(comparison, i) ? total_change(comparison, i) : Cell());
  }
  add("metric", comparison.request.metric);
  add("percent", finite_or_null(percent_of(total_change(comparison, comparison.chosen))));
  add("focus", comparison.request.focus);
  add("fail_above", presentation.gate ? presentation.gate->percent() : Cell());
  add("passed", has_verdict ? outcome.verdict == Verdict::passed : Cell());
  add("no_verdict", has_verdict ? Cell() : outcome.reason);
  add("notes", comparison.notes);
  const std::vector<BenchmarkRow> benchmarks = benchmark_rows(comparison, presentation);
  if (comparison.request.wants_benchmarks())
    members.push_back({"benchmarks", benchmarks_table(comparison, benchmarks)});
  members.push_back(
      {"functions", functions_table(comparison, rows_to_show(presentation, comparison.functions.size()))});
  if (comparison.lines) {
    const ChangedLines lines(comparison);
    members.push_back({"lines", lines.table(rows_to_show(presentation, lines.size()))});
  }
  table::write_json(members, out);
}

// For people, as text or Markdown.
void write_page(const Comparison& comparison, const Presentation& presentation, OutputFile& out) {
  const bool markdown = presentation.format == "markdown";
  const table::Terminal terminal = markdown ? table::Terminal() : table::terminal_at(out.path());
  const auto quote = markdown ? table::to_markdown_code : printable;
  const auto write_table = [&](const Table& table) {
    out.write("\n");
    markdown ? table::write_markdown(table, out) : table::write_text(table, terminal, out);
  };
  const Request& request = comparison.request;
  out.write(fmt::format("From {} to {}", quote(comparison.before.file), quote(comparison.after.file)));
  if (!request.part.empty()) out.write(", " + quote(request.part));
  for (const std::string& pattern : request.focus) {
    out.write((&pattern == request.focus.data() ? ", under " : " or ") + quote(pattern));
  }
  out.write("\n");
  const std::vector<BenchmarkRow> benchmarks = benchmark_rows(comparison, presentation);
  if (presentation.gate) {
    const bool has_reason = presentation.outcome.verdict == Verdict::none;
    out.write(fmt::format("\n{1}{0}{1}{2}\n", verdict_text(comparison, presentation, benchmarks), markdown ? "**" : "",
                          has_reason ? " " + quote(presentation.outcome.reason) : ""));
  }
  const auto write_notes = [&](std::span<const std::string> notes) {
    if (!notes.empty()) out.write("\n");
    for (const std::string& note : notes)
      out.write(fmt::format("{} {}\n", markdown ? "- Note:" : "note:", quote(note)));
  };
  const auto write_rows = [&](const Table& table, size_t all, std::string_view what) {
    write_table(table);
    if (all == 0) out.write(fmt::format("No {} changed.\n", what));
    if (all == table.rows) return;
    out.write(fmt::format("{}... and {} more; {} shows all\n", markdown ? "\n" : "", with_separators(all - table.rows),
                          quote("--top 0")));
  };
  // Another compiler or other flags change everything below, so they come first.
  write_notes(comparison.build_notes);
  const std::optional<ChangedLines> lines = comparison.lines ? std::optional(ChangedLines(comparison)) : std::nullopt;
  if (lines && request.lines == Lines::if_possible && lines->leading() > 0) {
    out.write("\n" + lines->introduction() + "\n");
    write_table(lines->table(lines->leading()));
  }
  if (request.lines == Lines::required && markdown)
    write_rows(lines->table(rows_to_show(presentation, lines->size())), lines->size(), "line");
  if (!benchmarks.empty()) write_table(benchmarks_table(comparison, benchmarks));
  write_table(totals_table(comparison));
  if (request.lines != Lines::required) {
    const size_t all = comparison.functions.size();
    write_rows(functions_table(comparison, rows_to_show(presentation, all), markdown ? kMarkdownNameWidth : 0), all,
               "function");
  } else if (!markdown) {
    write_rows(lines->table(rows_to_show(presentation, lines->size())), lines->size(), "line");
  }
  write_notes(std::span(comparison.notes).subspan(comparison.build_notes.size()));
}

}  // namespace

void write_comparison(const Comparison& comparison, const Presentation& presentation, OutputFile& out) {
  (presentation.format == "json" ? write_object : write_page)(comparison, presentation, out);
}

}  // namespace tally::diff
