// A table that can be written for people or for programs. Cells are made when asked for, so a table that is cut to its
// first rows demangles only those, and one with millions of rows is never held as text.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/support/file.h"

namespace tally::table {

struct Address {
  u64 value = 0;
};

// A number that identifies something, such as a process id. It is shown without thousands separators.
struct Id {
  u64 value = 0;
};

// The value of a metric, divided by `per`. People see a time in a fitting unit, and "~" before an estimate.
struct Amount {
  u64 value = 0;
  u64 per = 1;
  bool is_time = false;
  bool is_estimate = false;
};

// Written as `after - before`, which may need 65 bits.
struct Change {
  u64 before = 0;
  u64 after = 0;
  bool is_time = false;
  bool is_estimate = false;
};

// Strings may hold any bytes; each writer escapes them. The first alternative is "no value".
using Cell =
    std::variant<std::monostate, u64, Id, Amount, Change, double, bool, Address, std::string, std::vector<std::string>>;

// None if the cell holds no number.
std::optional<long double> number_in(const Cell& cell);

// How a cell is cut when the terminal is too narrow. If cutting is not enough, columns are left out from the right,
// minor ones first. The first column, the first count, and any `keep_end` or `name` column always stay.
enum class Fit : u8 { whole, keep_start, keep_end, name };

struct Column {
  std::string key;      // for JSON and CSV; empty to leave the column out of them
  std::string heading;  // the same for text and Markdown
  std::function<Cell(size_t row)> cell;
  Fit fit = Fit::whole;
  bool is_figure = false;  // text that lines up on the right, as numbers do
  bool is_minor = false;
};

struct Table {
  std::vector<Column> columns;
  size_t rows = 0;
};

struct Terminal {
  size_t width = 0;  // 0 for no limit
  bool colour = false;
};

// What `path` ("-" for stdout) can show. It honours $COLUMNS, $NO_COLOR and TERM=dumb.
Terminal terminal_at(const std::string& path);

void write_text(const Table& table, Terminal terminal, OutputFile& out);
void write_markdown(const Table& table, OutputFile& out);
void write_csv(const Table& table, OutputFile& out);

// An array of objects, one on each line, with no newline after it.
void write_json(const Table& table, OutputFile& out);

std::string to_json(const Cell& cell);

// A member of a JSON object: a value, an object of values, or an array of objects.
struct Member {
  std::string key;
  std::variant<Cell, std::vector<std::pair<std::string, Cell>>, Table> value;
};

void write_json(const std::vector<Member>& object, OutputFile& out);

// For people, and safe on a terminal.
std::string to_display(const Cell& cell);

// Markdown that shows exactly `text`, in a table or outside one.
std::string to_markdown_code(std::string_view text);

// Cuts text that is safe on a terminal to `width` characters (0 for no limit), with a mark where it was cut.
std::string fit_to(std::string text, size_t width, Fit fit);

}  // namespace tally::table
