#include "views/diff/side_by_side.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/support/error.h"
#include "base/support/greatest_first.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/names/function_filter.h"
#include "views/diff/changes.h"
#include "views/diff/line_table.h"

namespace tally::diff {
namespace {

using table::Cell;

constexpr u32 kContextLines = 2;

struct FunctionLines {
  std::set<const source::SourceFunction*> functions;  // of both sides, and all instances of a template
  const source::SourceFunction* shown = nullptr;
  std::vector<LinePair> pairs;
  u64 distance = 0;
};

struct Row {
  LinePair pair;
  size_t side = kNew;  // whose text it shows
  char mark = ' ';     // '-' or '+' for a line that only one side has, and '.' for lines that are left out
  bool has_counts = false;
};

// A function is known by where the new side declares it, and failing that by its name.
std::vector<FunctionLines> group_by_function(LineComparison& lines, const std::string& module) {
  std::map<std::pair<std::string_view, u32>, size_t> by_place;
  std::map<std::string, size_t> by_name;
  std::vector<FunctionLines> groups;
  for (const size_t side : {kNew, kOld}) {
    for (const LinePair& pair : lines.pairs()) {
      const bool ran_in_new = pair.versions[kNew] && pair.versions[kNew]->instruction.module != kNoModule;
      if (ran_in_new != (side == kNew)) continue;
      const LineVersion& version = *pair.versions[side];
      if (version.line.number == 0 || (!module.empty() && !path_matches(module, lines.module_of(side, version).path)))
        continue;
      const source::SourceFunction* function = lines.function_of(side, version);
      if (function == nullptr) continue;
      const size_t index =
          side == kNew
              ? by_place.try_emplace({function->declared->file, function->declared->line}, groups.size()).first->second
              : by_name.try_emplace(bare_name(function->name), groups.size()).first->second;
      if (index == groups.size()) groups.push_back({.shown = function});
      FunctionLines& group = groups[index];
      group.pairs.push_back(pair);
      add_to(group.distance, pair.distance());
      for (const size_t either : {kNew, kOld}) {
        const source::SourceFunction* named =
            pair.versions[either] ? lines.function_of(either, *pair.versions[either]) : nullptr;
        if (named != nullptr && group.functions.insert(named).second)
          by_name.try_emplace(bare_name(named->name), index);
      }
    }
  }
  return groups;
}

void keep_matching(std::vector<FunctionLines>& groups, const std::vector<std::string>& globs) {
  Module all;
  for (const FunctionLines& group : groups) {
    for (const source::SourceFunction* function : group.functions)
      all.functions.push_back({.symbol = function->symbol()});
  }
  const FunctionFilter filter({&all, 1}, globs);
  filter.require_matches();
  std::erase_if(groups, [&](const FunctionLines& group) {
    return std::ranges::none_of(group.functions,
                                [&](const source::SourceFunction* f) { return filter.matches(f->symbol(), 0); });
  });
}

// Adds the lines around those that ran, so that the code reads as a whole.
std::vector<LinePair> with_context(LineComparison& lines, std::vector<LinePair> pairs) {
  BothSides<std::set<std::pair<std::string_view, u32>>> listed;
  const auto list = [&](const LinePair& pair) {
    for (const size_t side : {kOld, kNew}) {
      if (pair.versions[side]) listed[side].emplace(pair.versions[side]->line.file, pair.versions[side]->line.number);
    }
  };
  std::ranges::for_each(pairs, list);
  for (size_t i = 0, count = pairs.size(); i < count; i++) {
    const size_t side = pairs[i].newest();
    const source::Line centre = pairs[i].versions[side]->line;
    for (u32 number = centre.number - std::min(centre.number - 1, kContextLines);
         number <= centre.number + kContextLines; number++) {
      const source::Line line{centre.file, number, centre.source};
      if (listed[side].contains({line.file, number}) || !lines.text_of(side, line)) continue;
      LinePair context;
      context.versions[side] = LineVersion{line};
      if (const auto other = lines.counterpart(side, line)) context.versions[1 - side] = LineVersion{*other};
      if (side == kOld && context.versions[kNew]) continue;
      list(pairs.emplace_back(context));
    }
  }
  return pairs;
}

// In the order of the new text. A removed line goes after the line that was before it.
void put_in_order(std::vector<LinePair>& pairs) {
  std::map<u32, source::Line> new_line_of;
  for (const LinePair& pair : pairs) {
    if (pair.versions[kOld] && pair.versions[kNew])
      new_line_of[pair.versions[kOld]->line.number] = pair.versions[kNew]->line;
  }
  std::ranges::sort(pairs, {}, [&](const LinePair& pair) {
    if (pair.versions[kNew])
      return std::tuple(pair.versions[kNew]->line.file, pair.versions[kNew]->line.number, u32{0});
    const u32 number = pair.versions[kOld]->line.number;
    const auto after = new_line_of.upper_bound(number);
    const source::Line above = after == new_line_of.begin() ? source::Line() : std::prev(after)->second;
    return std::tuple(above.file, above.number, number);
  });
}

// An edited line has two rows: its old text, and then its new text with the counts of both.
std::vector<Row> rows_of(LineComparison& lines, const FunctionLines& function) {
  std::vector<LinePair> pairs = with_context(lines, function.pairs);
  put_in_order(pairs);
  std::vector<Row> rows;
  BothSides<u32> last{};
  for (const LinePair& pair : pairs) {
    const size_t side = pair.newest();
    if (last[side] != 0 && pair.versions[side]->line.number != last[side] + 1) rows.push_back({.mark = '.'});
    BothSides<std::optional<std::string_view>> texts;
    bool has_counts = false;
    for (const size_t either : {kOld, kNew}) {
      if (!pair.versions[either]) continue;
      last[either] = pair.versions[either]->line.number;
      texts[either] = lines.text_of(either, pair.versions[either]->line);
      has_counts |= pair.versions[either]->instruction.module != kNoModule;
    }
    const bool is_edited = texts[kOld] && texts[kNew] && texts[kOld] != texts[kNew];
    if (is_edited) rows.push_back({{{pair.versions[kOld], std::nullopt}}, kOld, '-'});
    const bool is_lone =
        !pair.versions[1 - side] && (has_counts || lines.has_aligned_text(side, pair.versions[side]->line));
    rows.push_back(
        {pair, texts[side] || !texts[kOld] ? side : kOld, is_edited || is_lone ? "-+"[side] : ' ', has_counts});
  }
  return rows;
}

void write_function(const Comparison& comparison, const FunctionLines& function, OutputFile& out) {
  LineComparison& lines = *comparison.lines;
  const Metric& metric = comparison.measures[comparison.chosen];
  BothSides<u64> sums{};
  for (const LinePair& pair : function.pairs) {
    for (const size_t side : {kOld, kNew}) add_to(sums[side], pair.cost(side).value);
  }
  const table::Change total = change_of(metric, sums[kOld], sums[kNew]);
  out.write(fmt::format("{}\n  {}\n  {}: from {} to {}, {} ({})\n\n", printable(function.shown->name),
                        printable(place_text({function.shown->declared->file, function.shown->declared->line})),
                        metric.name, table::to_display(amount_of(total, total.before)),
                        table::to_display(amount_of(total, total.after)), table::to_display(total),
                        percent_text(total)));

  const std::vector<Row> rows = rows_of(lines, function);
  const auto change = [&](size_t row) {
    return change_of(metric, rows[row].pair.cost(kOld).value, rows[row].pair.cost(kNew).value);
  };
  const auto count = [&](size_t side) {
    return [&, side](size_t row) -> Cell {
      if (!rows[row].has_counts || !rows[row].pair.versions[side]) return "";
      return table::to_display(amount_of(change(row), rows[row].pair.cost(side).value));
    };
  };
  const auto number = [&](size_t side) {
    return [&, side](size_t row) -> Cell {
      return rows[row].pair.versions[side] ? std::to_string(rows[row].pair.versions[side]->line.number) : "";
    };
  };
  const auto difference = [&](size_t row) -> Cell {
    return rows[row].has_counts && rows[row].pair.distance() > 0 ? table::to_display(change(row)) : "";
  };
  const auto text = [&](size_t index) -> Cell {
    const Row& row = rows[index];
    if (row.mark == '.') return "...";
    return fmt::format(
        "{} {}", row.mark,
        symbols::displayed_line(lines.text_of(row.side, row.pair.versions[row.side]->line).value_or("")));
  };
  table::Table table{{{"", "old", count(kOld)},
                      {"", "new", count(kNew)},
                      {"", "change", difference},
                      {"", "old line", number(kOld)},
                      {"", "new line", number(kNew)}},
                     rows.size()};
  for (table::Column& column : table.columns) column.is_figure = true;
  table.columns.push_back({"", "source", text});
  table::write_text(table, {}, out);
}

}  // namespace

size_t write_side_by_side(const Comparison& comparison, const FunctionChoice& choice, OutputFile& out) {
  std::vector<FunctionLines> functions = group_by_function(*comparison.lines, choice.module);
  if (functions.empty())
    fail("no code with source lines ran{}; build with -g", choice.module.empty() ? "" : " in " + choice.module);
  if (choice.functions.empty()) {
    std::erase_if(functions, [](const FunctionLines& function) { return function.distance == 0; });
  } else {
    keep_matching(functions, choice.functions);
  }
  sort_greatest_first(functions, &FunctionLines::distance);
  const size_t shown = choice.top == 0 ? functions.size() : std::min<size_t>(choice.top, functions.size());
  if (shown == 0) out.write("No line changed.\n");
  for (size_t i = 0; i < shown; i++) {
    if (i > 0) out.write("\n\n");
    write_function(comparison, functions[i], out);
  }
  return functions.size() - shown;
}

}  // namespace tally::diff
