// JSON and CSV.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/support/text.h"
#include "views/report/table.h"

namespace tally::table {
namespace {

bool is_printable_ascii(char c) { return c >= ' ' && c < '\x7f'; }

void append_number(std::string& out, u64 value, int base = 10) {
  char digits[20];
  out.append(digits, std::to_chars(digits, digits + sizeof digits, value, base).ptr);
}

// The values that JSON and CSV write alike.
struct PlainValues {
  std::string& out;

  void operator()(u64 value) const { append_number(out, value); }
  void operator()(Id id) const { append_number(out, id.value); }
  void operator()(double value) const { out += fmt::format("{}", value); }
  void operator()(bool value) const { out += value ? "true" : "false"; }
  void operator()(Change change) const {
    if (change.after < change.before) out += '-';
    append_number(out, std::max(change.before, change.after) - std::min(change.before, change.after));
  }
};

struct JsonValues : PlainValues {
  using PlainValues::operator();

  void operator()(std::monostate) const { out += "null"; }

  void operator()(Address address) const {
    append_number(out += "\"0x", address.value, 16);
    out += '"';
  }

  // JSON cannot hold bytes that are not UTF-8, so they appear as the text \xNN.
  void operator()(const std::string& string) const {
    out += '"';
    for (std::string_view text = string; !text.empty();) {
      const auto is_control = [](char c) { return static_cast<u8>(c) < ' ' || c == '\x7f'; };
      const std::string_view run(text.begin(), std::ranges::find_if(text, is_control));
      if (std::ranges::all_of(run, is_printable_ascii)) {
        append_escaped(run);
      } else {
        append_escaped(printable(run));
      }
      if (run.size() < text.size()) out += fmt::format("\\u{:04x}", static_cast<int>(text[run.size()]));
      text.remove_prefix(std::min(run.size() + 1, text.size()));
    }
    out += '"';
  }

  void operator()(const std::vector<std::string>& list) const {
    out += '[';
    for (size_t i = 0; i < list.size(); i++) {
      if (i > 0) out += ", ";
      (*this)(list[i]);
    }
    out += ']';
  }

  void append_escaped(std::string_view text) const {
    for (;;) {
      const std::string_view run(text.begin(),
                                 std::ranges::find_if(text, [](char c) { return c == '"' || c == '\\'; }));
      out += run;
      if (run.size() == text.size()) return;
      (out += '\\') += text[run.size()];
      text.remove_prefix(run.size() + 1);
    }
  }
};

struct CsvValues : PlainValues {
  using PlainValues::operator();

  void operator()(std::monostate) const {}
  void operator()(Address address) const { append_number(out += "0x", address.value, 16); }

  // A spreadsheet runs a cell that starts like a formula, even in quotes. An apostrophe before it keeps it text.
  void operator()(const std::string& string) const {
    std::string text = std::ranges::all_of(string, is_printable_ascii) ? string : printable(string);
    const size_t start = text.find_first_not_of(' ');
    if (start != std::string::npos && text.find_first_of("=+-@", start) == start) text.insert(0, "'");
    const bool needs_quotes = std::ranges::any_of(text, [](char c) { return c == '"' || c == ',' || c == ';'; });
    if (!needs_quotes) return static_cast<void>(out += text);
    out += '"';
    for (const char c : text) out.append(c == '"' ? 2 : 1, c);
    out += '"';
  }

  void operator()(const std::vector<std::string>& list) const {
    std::string text;
    for (const std::string& item : list) (text += text.empty() ? "" : ";") += item;
    (*this)(text);
  }
};

std::vector<const Column*> data_columns(const Table& table) {
  std::vector<const Column*> columns;
  for (const Column& column : table.columns) {
    if (!column.key.empty()) columns.push_back(&column);
  }
  return columns;
}

}  // namespace

std::string to_json(const Cell& cell) {
  std::string text;
  std::visit(JsonValues{{text}}, cell);
  return text;
}

void write_json(const Table& table, OutputFile& out) {
  const std::vector<const Column*> columns = data_columns(table);
  std::string line;
  out.write("[");
  for (size_t row = 0; row < table.rows; row++) {
    line = row == 0 ? "\n{" : ",\n{";
    for (const Column* column : columns) {
      line.append(column == columns.front() ? "\"" : ", \"").append(column->key).append("\": ");
      std::visit(JsonValues{{line}}, column->cell(row));
    }
    out.write(line += '}');
  }
  out.write(table.rows == 0 ? "]" : "\n]");
}

void write_csv(const Table& table, OutputFile& out) {
  const std::vector<const Column*> columns = data_columns(table);
  std::string line;
  const auto write_line = [&](auto cell_of) {
    line.clear();
    for (const Column* column : columns) {
      std::visit(CsvValues{{line}}, cell_of(*column));
      line += column == columns.back() ? '\n' : ',';
    }
    out.write(line);
  };
  write_line([](const Column& column) { return Cell(column.key); });
  for (size_t row = 0; row < table.rows; row++) write_line([row](const Column& column) { return column.cell(row); });
}

}  // namespace tally::table
