#include "views/diff/render.h"

#include <algorithm>
#include <cmath>

#include "base/support/error.h"
#include "base/support/text.h"
#include "views/report/table.h"

namespace tally::diff {
namespace {

using table::Cell;
using table::Change;
using table::Table;
using table::to_json;

struct Measure {
  const char* key;
  const char* heading;
  u64 Costs::* field;
};

constexpr Measure kMeasures[] = {{"instructions", "instructions", &Costs::instructions},
                                 {"calls", "calls", &Costs::calls},
                                 {"taken_branches", "taken branches", &Costs::taken_branches}};

bool is_known(const Comparison& comparison, const Measure& measure) {
  return comparison.focus.empty() || measure.field != &Costs::taken_branches;
}

// Infinite for growth from nothing.
double percent_of(Change change) {
  if (change.before == change.after) return 0;
  const auto before = static_cast<long double>(change.before);
  return static_cast<double>((static_cast<long double>(change.after) - before) * 100 / before);
}

// A change that is not zero never shows as zero.
std::string percent_text(Change change) {
  if (change.before == change.after) return "0%";
  if (change.before == 0) return "new";
  if (change.after == 0) return "gone";
  const double percent = percent_of(change);
  const int decimals = std::max(2, 1 - static_cast<int>(std::floor(std::log10(std::abs(percent)))));
  return fmt::format("{:+.{}f}%", percent, decimals);
}

Change total_change(const Comparison& comparison, u64 Costs::* field = &Costs::instructions) {
  return {comparison.before.total.*field, comparison.after.total.*field};
}

Table totals_table(const Comparison& comparison) {
  const auto change = [&comparison](size_t row) { return total_change(comparison, kMeasures[row].field); };
  const auto known = std::ranges::count_if(kMeasures, [&](const Measure& m) { return is_known(comparison, m); });
  return {{{"", "total", [](size_t row) { return kMeasures[row].heading; }},
           {"", "old", [change](size_t row) { return change(row).before; }},
           {"", "new", [change](size_t row) { return change(row).after; }},
           {"", "change", change},
           {.heading = "%", .cell = [change](size_t row) { return percent_text(change(row)); }, .is_figure = true}},
          static_cast<size_t>(known)};
}

Table functions_table(const Comparison& comparison, size_t rows) {
  const std::vector<FunctionChange>& functions = comparison.functions;
  Table table{.rows = rows};
  const auto add = [&](std::string key, std::string heading, auto cell) {
    table.columns.push_back({std::move(key), std::move(heading), cell});
  };
  add("name", "", [&functions](size_t row) { return functions[row].name; });
  add("module", "", [&functions](size_t row) { return functions[row].module; });
  for (const Measure& measure : kMeasures) {
    const bool known = is_known(comparison, measure);
    const bool is_main = measure.field == &Costs::instructions;
    const auto change = [&functions, field = measure.field](size_t row) {
      return Change{functions[row].before.*field, functions[row].after.*field};
    };
    add(fmt::format("old_{}", measure.key), "", [=](size_t row) { return known ? change(row).before : Cell(); });
    add(fmt::format("new_{}", measure.key), "", [=](size_t row) { return known ? change(row).after : Cell(); });
    add(fmt::format("{}_change", measure.key), known ? measure.heading : "",
        [=](size_t row) { return known ? change(row) : Cell(); });
    if (!is_main) continue;
    add("", "%", [change](size_t row) { return percent_text(change(row)); });
    table.columns.back().is_figure = true;
    add("", "now", [change](size_t row) { return change(row).after; });
  }
  add("", "module", [&functions](size_t row) { return std::string(base_name(functions[row].module)); });
  table.columns.back().fit = table::Fit::keep_start;
  add("", "function", [&functions](size_t row) { return functions[row].name; });
  table.columns.back().fit = table::Fit::name;
  return table;
}

std::string verdict(const Comparison& comparison, const Gate& gate) {
  const Change change = total_change(comparison);
  const bool passed = gate.is_passed(change.before, change.after);
  return fmt::format("{}: instructions changed by {} ({}), {} the limit of +{}%.", passed ? "Passed" : "Failed",
                     table::to_display(change), percent_text(change), passed ? "within" : "above", gate.percent());
}

std::string side_json(const Comparison& comparison, const Side& side) {
  std::string text = "{\"file\": " + to_json(side.file);
  for (const Measure& measure : kMeasures) {
    text += fmt::format(", \"{}\": {}", measure.key,
                        to_json(is_known(comparison, measure) ? side.total.*measure.field : Cell()));
  }
  return text + ", \"exact\": " + to_json(side.exact) + "}";
}

void write_json(const Comparison& comparison, const Table& functions, const std::optional<Gate>& gate,
                OutputFile& out) {
  const double percent = percent_of(total_change(comparison));
  const std::pair<const char*, std::string> fields[] = {
      {"old", side_json(comparison, comparison.before)},
      {"new", side_json(comparison, comparison.after)},
      {"instructions_change", to_json(total_change(comparison))},
      {"percent", to_json(std::isfinite(percent) ? percent : Cell())},
      {"focus", to_json(comparison.focus)},
      {"fail_above", to_json(gate ? gate->percent() : Cell())},
      {"passed", to_json(passes(comparison, gate))},
      {"notes", to_json(comparison.notes)},
  };
  out.write("{\n");
  for (const auto& [key, value] : fields) out.write(fmt::format("\"{}\": {},\n", key, value));
  out.write("\"functions\": ");
  table::write_json(functions, out);
  out.write("\n}\n");
}

// Text and Markdown say the same things in the same order.
void write_page(const Comparison& comparison, const Table& functions, const Presentation& presentation,
                OutputFile& out) {
  const bool markdown = presentation.format == "markdown";
  const table::Terminal terminal = markdown ? table::Terminal() : table::terminal_at(out.path());
  const auto quote = markdown ? table::to_markdown_code : printable;
  const auto write_table = [&](const Table& table) {
    out.write("\n");
    markdown ? table::write_markdown(table, out) : table::write_text(table, terminal, out);
  };
  out.write(fmt::format("From {} to {}", quote(comparison.before.file), quote(comparison.after.file)));
  for (const std::string& pattern : comparison.focus) {
    out.write((&pattern == comparison.focus.data() ? ", under " : " or ") + quote(pattern));
  }
  out.write("\n");
  if (presentation.gate) {
    out.write(fmt::format("\n{1}{0}{1}\n", verdict(comparison, *presentation.gate), markdown ? "**" : ""));
  }
  write_table(totals_table(comparison));
  write_table(functions);
  if (comparison.functions.empty()) out.write("No function changed.\n");
  if (const size_t rest = comparison.functions.size() - functions.rows; rest > 0) {
    out.write(fmt::format("{}... and {} more; {} shows all\n", markdown ? "\n" : "", with_separators(rest),
                          quote("--top 0")));
  }
  if (!comparison.notes.empty()) out.write("\n");
  for (const std::string& note : comparison.notes) {
    out.write(fmt::format("{} {}\n", markdown ? "- Note:" : "note:", quote(note)));
  }
}

}  // namespace

bool passes(const Comparison& comparison, const std::optional<Gate>& gate) {
  return !gate || gate->is_passed(comparison.before.total.instructions, comparison.after.total.instructions);
}

void write_comparison(const Comparison& comparison, const Presentation& presentation, OutputFile& out) {
  constexpr u64 kPageRows = 30;
  const bool json = presentation.format == "json";
  const u64 top = presentation.top.value_or(json ? 0 : kPageRows);
  const size_t all = comparison.functions.size();
  const Table functions = functions_table(comparison, top == 0 ? all : std::min<size_t>(top, all));
  json ? write_json(comparison, functions, presentation.gate, out)
       : write_page(comparison, functions, presentation, out);
}

}  // namespace tally::diff
