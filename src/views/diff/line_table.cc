#include "views/diff/line_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>

#include "base/support/saturate.h"
#include "views/diff/changes.h"

namespace tally::diff {
namespace {

using table::Cell;

constexpr size_t kMaxLeadingLines = 5;
// The leading lines end once they have nine tenths of all changes, up or down, or at one that is small beside the
// first.
constexpr double kLeadingShare = 0.9;
constexpr u64 kNegligiblePart = 20;
constexpr size_t kFunctionWidth = 48;
constexpr size_t kTextWidth = 100;

// The deepest folder that holds every file of the project that ran. A checkout's own path says nothing.
std::string_view project_folder(const LineComparison& lines) {
  std::optional<std::string_view> folder;
  for (const LinePair& pair : lines.pairs()) {
    const std::optional<LineVersion>& version = pair.versions[kNew];
    if (!version || version->instruction.module == kNoModule || is_system_module(lines.module_of(kNew, *version)))
      continue;
    const std::string_view path = version->line.file;
    if (!path.starts_with('/') || is_system_source(path)) continue;
    const std::string_view common =
        folder ? std::string_view(path.begin(), std::ranges::mismatch(path, *folder).in1) : path;
    folder = common.substr(0, common.rfind('/') + 1);
  }
  return folder == "/" ? "" : folder.value_or("");
}

std::string source_text(LineComparison& lines, const LinePair& pair) {
  std::string text =
      symbols::displayed_line(lines.text_of(pair.newest(), pair.versions[pair.newest()]->line).value_or(""));
  return table::fit_to(text.erase(0, text.find_first_not_of(' ')), kTextWidth, table::Fit::keep_start);
}

}  // namespace

std::string place_text(const source::Line& line, std::string_view folder) {
  if (line.file.empty()) return "[no debug info]";
  const std::string_view path = line.file.substr(line.file.starts_with(folder) ? folder.size() : 0);
  return line.number == 0 ? std::string(path) : fmt::format("{}:{}", path, line.number);
}

ChangedLines::ChangedLines(const Comparison& comparison) : comparison_(&comparison) {
  for (const LinePair& pair : comparison.lines->pairs()) {
    if (pair.cost(kOld) != pair.cost(kNew)) pairs_.push_back(&pair);
  }
}

size_t ChangedLines::leading() const {
  double rest = 0;
  for (const LinePair* pair : pairs_) rest += static_cast<double>(pair->distance());
  const double enough = rest * (1 - kLeadingShare);
  size_t count = 0;
  bool has_line = false;
  for (; count < std::min(size(), kMaxLeadingLines) && rest > enough; count++) {
    if (pairs_[count]->distance() < pairs_[0]->distance() / kNegligiblePart) break;
    rest -= static_cast<double>(pairs_[count]->distance());
    has_line |= pairs_[count]->versions[pairs_[count]->newest()]->line.number != 0;
  }
  return has_line ? count : 0;
}

std::string ChangedLines::introduction() const {
  const size_t chosen = comparison_->chosen;
  const Metric& metric = comparison_->measures[chosen];
  const size_t count = leading();
  BothSides<u64> sums{};
  for (const LinePair* pair : std::span(pairs_).first(count)) {
    for (const size_t side : {kOld, kNew}) add_to(sums[side], pair->cost(side).value);
  }
  return fmt::format(
      "{} changed by {} {}, and the whole run by {}:", count == 1 ? "This line" : "These lines",
      table::to_display(change_of(metric, sums[kOld], sums[kNew])), metric.name,
      table::to_display(change_of(metric, comparison_->before.total[chosen], comparison_->after.total[chosen])));
}

table::Table ChangedLines::table(size_t rows) const {
  LineComparison& lines = *comparison_->lines;
  const auto shown =
      std::make_shared<std::vector<const LinePair*>>(pairs_.begin(), pairs_.begin() + static_cast<long>(rows));
  table::Table table{.rows = rows};
  const auto add = [&](std::string key, std::string heading, const auto& cell, table::Fit fit = table::Fit::whole) {
    table.columns.push_back(
        {std::move(key), std::move(heading), [shown, cell](size_t row) -> Cell { return cell(*(*shown)[row]); }, fit});
  };
  using Pair = const LinePair&;
  const auto number = [](size_t side) {
    return [side](Pair pair) {
      return pair.versions[side] && pair.versions[side]->line.number != 0 ? table::Id{pair.versions[side]->line.number}
                                                                          : Cell();
    };
  };
  const auto add_metric = [&](const Metric& metric, u64 LineCost::* field, bool is_chosen) {
    const auto change = [&metric, field](Pair pair) {
      return change_of(metric, pair.cost(kOld).*field, pair.cost(kNew).*field);
    };
    add("old_" + metric.name, "", [change](Pair pair) { return change(pair).before; });
    add("new_" + metric.name, "", [change](Pair pair) { return change(pair).after; });
    add(metric.name + "_change", metric.name, change);
    if (!is_chosen) return;
    add("", "%", [change](Pair pair) { return percent_text(change(pair)); });
    table.columns.back().is_figure = true;
    add("", "now", [change](Pair pair) { return amount_of(change(pair), change(pair).after); });
    table.columns.back().is_minor = true;
  };
  add("file", "", [](Pair pair) { return std::string(pair.versions[pair.newest()]->line.file); });
  add("old_line", "", number(kOld));
  add("new_line", "", number(kNew));
  add_metric(comparison_->measures[comparison_->chosen], &LineCost::value, true);
  if (comparison_->chosen != kInstructionsAt)
    add_metric(comparison_->measures[kInstructionsAt], &LineCost::instructions, false);
  add("old_file", "",
      [](Pair pair) { return pair.versions[kOld] ? std::string(pair.versions[kOld]->line.file) : Cell(); });

  // Only people need the rest, which reads source files.
  const auto folder = std::make_shared<std::optional<std::string_view>>();
  const auto place = [&lines, folder](Pair pair) {
    if (!*folder) *folder = project_folder(lines);
    return place_text(pair.versions[pair.newest()]->line, **folder) + (pair.versions[kNew] ? "" : " (removed)");
  };
  add("", "line", place, table::Fit::keep_end);
  add(
      "", "function",
      [&lines](Pair pair) {
        const source::SourceFunction* function = lines.function_of(pair);
        return function == nullptr ? "" : table::fit_to(function->name, kFunctionWidth, table::Fit::name);
      },
      table::Fit::name);
  add("", "source", [&lines](Pair pair) { return source_text(lines, pair); }, table::Fit::keep_start);
  return table;
}

}  // namespace tally::diff
