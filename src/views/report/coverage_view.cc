// `--by coverage`: for each source file, how many of its lines, functions and branches ran.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "base/support/error.h"
#include "base/support/greatest_first.h"
#include "base/support/phrases.h"
#include "base/support/text.h"
#include "profile/analysis/select.h"
#include "views/coverage/coverage.h"
#include "views/report/view.h"

namespace tally::report {
namespace {

struct Ratio {
  u64 hit = 0;
  u64 all = 0;

  void add(u64 count) { *this += {count > 0 ? 1U : 0U, 1}; }
  void operator+=(Ratio other) { *this = {hit + other.hit, all + other.all}; }
  std::string text() const {
    return all == 0 ? "-"
                    : fmt::format("{}/{} {:>6}", with_separators(hit), with_separators(all), share_text(hit, all));
  }
};

struct Row {
  std::string file;
  Ratio lines;
  Ratio functions;
  Ratio branches;
  u64 optimised_away = 0;
  std::vector<std::string> not_run;
};

// "12" or "20-31" for each run of lines that is not broken by one that ran.
std::vector<std::string> ranges_not_run(const coverage::File& file) {
  std::vector<std::string> ranges;
  u32 first = 0;
  for (const auto& [number, line] : file.lines) {
    if (line.count > 0) {
      first = 0;
    } else if (first == 0) {
      first = number;
      ranges.push_back(std::to_string(number));
    } else {
      ranges.back() = fmt::format("{}-{}", first, number);
    }
  }
  return ranges;
}

Row row_of(const coverage::File& file) {
  Row row{.file = file.path, .optimised_away = file.optimised_away.size(), .not_run = ranges_not_run(file)};
  for (const coverage::Function& function : file.functions) row.functions.add(function.calls);
  for (const auto& [number, line] : file.lines) {
    row.lines.add(line.count);
    for (const auto& [taken, not_taken] : line.branches) {
      row.branches.add(taken);
      row.branches.add(not_taken);
    }
  }
  return row;
}

}  // namespace

View by_coverage(Context& context) {
  require_instruction_counts(context.profile, "--by coverage");
  if (context.request.metric != kInstructions || !context.request.per.empty()) {
    fail("--by coverage shows only whether code ran, and takes neither --metric nor --per");
  }
  symbols::Binaries binaries(context.profile, context.request.search);
  std::vector<bool> is_chosen(context.profile.modules.size());
  for (ModuleId id = 0; id < is_chosen.size(); id++) is_chosen[id] = context.wants(id);
  const coverage::Coverage coverage = coverage::measure_or_fail(context.profile, binaries, is_chosen);

  const auto rows = std::make_shared<std::vector<Row>>();
  Row total;
  for (const coverage::File& file : coverage.files) {
    const Row& row = rows->emplace_back(row_of(file));
    total.lines += row.lines;
    total.functions += row.functions;
    total.branches += row.branches;
  }
  sort_greatest_first(*rows, [](const Row& row) { return row.lines.all - row.lines.hit; });

  Columns columns{{"file", "", [rows](size_t i) { return (*rows)[i].file; }}};
  const auto add_ratio = [&](const std::string& all, const char* hit, Ratio Row::* ratio) {
    columns.push_back({all, "", [=](size_t i) { return ((*rows)[i].*ratio).all; }});
    columns.push_back({hit, "", [=](size_t i) { return ((*rows)[i].*ratio).hit; }});
    columns.push_back(
        {.heading = all, .cell = [=](size_t i) { return ((*rows)[i].*ratio).text(); }, .is_figure = true});
  };
  add_ratio("lines", "lines_run", &Row::lines);
  add_ratio("functions", "functions_run", &Row::functions);
  add_ratio("branches", "branches_taken", &Row::branches);
  columns.push_back({"optimised_away", "optimised away", [rows](size_t i) { return (*rows)[i].optimised_away; }});
  columns.push_back({"", "file", [rows](size_t i) { return (*rows)[i].file; }, table::Fit::keep_end});
  columns.push_back({"not_run", "", [rows](size_t i) { return (*rows)[i].not_run; }});

  const size_t shown = std::min(rows->size(), context.limit);
  const auto in_words = [](Ratio ratio) {
    return fmt::format("{} of {}", share_text(ratio.hit, ratio.all), with_separators(ratio.all));
  };
  View view{.table = {std::move(columns), shown}, .rows_left_out = rows->size() - shown, .advice = binaries.advice()};
  view.advice.insert(view.advice.end(), coverage.advice.begin(), coverage.advice.end());
  view.hints = {fmt::format("In all, {} lines, {} functions and {} branches ran.", in_words(total.lines),
                            in_words(total.functions), in_words(total.branches))};
  return view;
}

}  // namespace tally::report
