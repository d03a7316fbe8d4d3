// Text and Markdown.
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <map>

#include "base/support/text.h"
#include "profile/names/abridge.h"
#include "views/report/table.h"

namespace tally::table {
namespace {

constexpr std::string_view kGutter = "  ";
constexpr size_t kLeastMinorWidth = 10;
constexpr size_t kLeastMainWidth = 20;
// A cell that is longer than this pushes the rest of its own line to the right, so that other lines need no padding.
constexpr size_t kMaxPaddedWidth = 60;

std::string time_text(double nanoseconds) {
  if (nanoseconds == 0) return "0";
  constexpr const char* kUnits[] = {"ns", "us", "ms", "s"};
  size_t unit = 0;
  for (; nanoseconds >= 999.5 && unit + 1 < std::size(kUnits); unit++) nanoseconds /= 1000;
  return fmt::format("{:.{}f} {}", nanoseconds, nanoseconds >= 99.95 ? 0 : (nanoseconds >= 9.995 ? 1 : 2),
                     kUnits[unit]);
}

std::string amount_text(Amount amount) {
  const double quotient = static_cast<double>(amount.value) / static_cast<double>(amount.per);
  if (amount.is_time) return time_text(quotient);
  if (amount.value % amount.per == 0) return with_separators(amount.value / amount.per);
  if (quotient >= 999.5)
    return with_separators(amount.value / amount.per + (amount.value % amount.per >= (amount.per + 1) / 2 ? 1 : 0));
  return quotient >= 0.01 ? fmt::format("{:.2f}", quotient) : fmt::format("{:.1g}", quotient);
}

struct DisplayValues {
  std::string operator()(std::monostate) const { return ""; }
  std::string operator()(u64 value) const { return with_separators(value); }
  std::string operator()(Id id) const { return std::to_string(id.value); }
  std::string operator()(double value) const { return fmt::format("{:.1f}", value); }
  std::string operator()(bool value) const { return value ? "yes" : "no"; }
  std::string operator()(Address address) const { return fmt::format("{:#x}", address.value); }
  std::string operator()(const std::string& text) const { return printable(text); }

  std::string operator()(Amount amount) const {
    return (amount.is_estimate && (amount.value > 0 || !amount.is_time) ? "~" : "") + amount_text(amount);
  }

  std::string operator()(Change change) const {
    if (change.after == change.before) return "0";
    const auto [least, most] = std::minmax(change.before, change.after);
    return fmt::format("{}{}{}", change.is_estimate ? "~" : "", change.after < change.before ? '-' : '+',
                       amount_text({.value = most - least, .is_time = change.is_time}));
  }

  std::string operator()(const std::vector<std::string>& list) const {
    std::string text;
    for (const std::string& item : list) (text += text.empty() ? "" : " > ") += printable(item);
    return text;
  }
};

// The offset of the character with this index.
size_t offset_of(std::string_view text, size_t index) {
  size_t offset = 0;
  while (offset < text.size() && (!starts_character(text[offset]) || index-- > 0)) offset++;
  return offset;
}

bool is_text(const Cell& cell) {
  return std::holds_alternative<std::string>(cell) || std::holds_alternative<std::vector<std::string>>(cell) ||
         std::holds_alternative<bool>(cell);
}

struct Layout {
  const Column* column = nullptr;
  size_t width = 0;
  bool on_left = false;
  bool is_count = false;
};

std::vector<Layout> measure(const Table& table) {
  std::vector<Layout> layouts;
  for (const Column& column : table.columns) {
    if (column.heading.empty()) continue;
    Layout layout{&column, characters_in(column.heading)};
    for (size_t row = 0; row < table.rows; row++) {
      const Cell cell = column.cell(row);
      layout.width = std::max(layout.width, characters_in(to_display(cell)));
      layout.is_count |= std::holds_alternative<u64>(cell) || std::holds_alternative<Amount>(cell) ||
                         std::holds_alternative<Change>(cell);
      layout.on_left |= is_text(cell) && !column.is_figure;
    }
    layouts.push_back(layout);
  }
  return layouts;
}

size_t least_width(const Layout& layout) {
  if (layout.column->fit == Fit::whole) return layout.width;
  return std::min(layout.width, layout.column->fit == Fit::keep_start ? kLeastMinorWidth : kLeastMainWidth);
}

size_t line_width(const std::vector<Layout>& layouts, const auto& width_of_column) {
  size_t width = 0;
  for (const Layout& layout : layouts) width += std::invoke(width_of_column, layout) + kGutter.size();
  return width - kGutter.size();
}

// Returns the headings of the columns that had to go.
std::string drop_columns(std::vector<Layout>& layouts, size_t width) {
  const auto first_count = std::ranges::find_if(layouts, &Layout::is_count);
  const Column* kept = first_count != layouts.end() ? first_count->column : nullptr;
  std::map<const Column*, std::string_view> dropped;
  for (const bool only_minor : {true, false}) {
    for (size_t i = layouts.size() - 1; i > 0 && line_width(layouts, least_width) > width; i--) {
      const Column* column = layouts[i].column;
      if (column == kept || column->fit >= Fit::keep_end || (only_minor && !column->is_minor)) continue;
      dropped[column] = column->heading;
      layouts.erase(layouts.begin() + static_cast<long>(i));
    }
  }
  std::string headings;
  for (const auto& [column, heading] : dropped) headings.append(headings.empty() ? "" : ", ").append(heading);
  return headings;
}

// Takes room from the columns that have the most to spare, until the table fits.
void narrow(std::vector<Layout>& layouts, size_t width) {
  for (Layout& layout : layouts) layout.width = std::max(least_width(layout), std::min(layout.width, width));
  const auto spare = [](const Layout& layout) { return layout.width - least_width(layout); };
  while (line_width(layouts, &Layout::width) > width) {
    Layout& widest = *std::ranges::max_element(layouts, {}, spare);
    if (spare(widest) == 0) return;
    widest.width--;
  }
}

template <typename TextOf>
std::string text_line(const std::vector<Layout>& layouts, Terminal terminal, TextOf text_of) {
  std::string line;
  for (const Layout& layout : layouts) {
    std::string text = text_of(*layout.column);
    if (terminal.width > 0) text = fit_to(std::move(text), layout.width, layout.column->fit);
    const size_t width = terminal.width > 0 ? layout.width : std::min(layout.width, kMaxPaddedWidth);
    const std::string padding(width - std::min(width, characters_in(text)), ' ');
    (line += layout.on_left ? text + padding : padding + text) += kGutter;
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return fit_to(std::move(line), terminal.width, Fit::keep_start);
}

}  // namespace

Terminal terminal_at(const std::string& path) {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value != nullptr ? value : "");
  };
  if (path != "-" || isatty(STDOUT_FILENO) == 0) return {};
  winsize size{};
  size_t width = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
  if (const long columns = std::strtol(setting("COLUMNS").c_str(), nullptr, 10); columns > 0) width = columns;
  return {width > 0 ? width : 80, setting("NO_COLOR").empty() && setting("TERM") != "dumb"};
}

std::string to_display(const Cell& cell) { return std::visit(DisplayValues(), cell); }

std::string fit_to(std::string text, size_t width, Fit fit) {
  const size_t full = characters_in(text);
  if (width == 0 || full <= width || fit == Fit::whole) return text;
  if (fit == Fit::name) return fit_to(abridge(std::move(text), width), width, Fit::keep_start);
  if (fit == Fit::keep_start) return text.substr(0, offset_of(text, width - 1)) + "…";
  return "…" + text.substr(offset_of(text, full - width + 1));
}

void write_text(const Table& table, Terminal terminal, OutputFile& out) {
  if (table.rows == 0) return;
  std::vector<Layout> layouts = measure(table);
  const std::string dropped = terminal.width > 0 ? drop_columns(layouts, terminal.width) : "";
  if (terminal.width > 0) narrow(layouts, terminal.width);
  const std::string heading = text_line(layouts, terminal, [](const Column& column) { return column.heading; });
  out.write(terminal.colour ? "\033[1;36m" + heading + "\033[0m\n" : heading + "\n");
  for (size_t row = 0; row < table.rows; row++) {
    out.write(text_line(layouts, terminal, [row](const Column& column) { return to_display(column.cell(row)); }) +
              "\n");
  }
  if (!dropped.empty()) out.write(fit_to("(no room for: " + dropped + ")", terminal.width, Fit::keep_start) + "\n");
}

// A code span also keeps @names and #numbers from becoming links. Renderers disagree on escapes within one, so text
// that would need any is written as HTML, with every sign as a character reference.
std::string to_markdown_code(std::string_view text) {
  const std::string shown = printable(text);
  if (shown.empty()) return "";
  if (shown.find_first_of("`|") == std::string::npos) return "`" + shown + "`";
  std::string html = "<code>";
  for (const char c : shown) {
    html += std::ispunct(static_cast<u8>(c)) != 0 ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return html + "</code>";
}

void write_markdown(const Table& table, OutputFile& out) {
  if (table.rows == 0) return;
  const std::vector<Layout> layouts = measure(table);
  const auto write_line = [&](auto text_of) {
    for (const Layout& layout : layouts) out.write(fmt::format("| {} ", text_of(layout)));
    out.write("|\n");
  };
  write_line([](const Layout& layout) { return layout.column->heading; });
  write_line([](const Layout& layout) { return layout.on_left ? ":--" : "--:"; });
  for (size_t row = 0; row < table.rows; row++) {
    write_line([row](const Layout& layout) {
      const std::string text = to_display(layout.column->cell(row));
      return layout.on_left ? to_markdown_code(text) : text;
    });
  }
}

}  // namespace tally::table
