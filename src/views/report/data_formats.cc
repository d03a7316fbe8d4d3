// JSON and CSV.
#include <fmt/core.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/raw_ostream.h>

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

// Numbers and truth values, which JSON and CSV write alike. A JSON library has no type for a 65-bit change.
struct PlainValues {
  std::string& out;

  void operator()(u64 value) const { append_number(out, value); }
  void operator()(Id id) const { append_number(out, id.value); }
  void operator()(double value) const { out += fmt::format("{}", value); }
  void operator()(bool value) const { out += value ? "true" : "false"; }
  void operator()(Amount amount) const {
    if (amount.value % amount.per == 0) return append_number(out, amount.value / amount.per);
    (*this)(static_cast<double>(amount.value) / static_cast<double>(amount.per));
  }
  void operator()(Change change) const {
    if (change.after < change.before) out += '-';
    append_number(out, std::max(change.before, change.after) - std::min(change.before, change.after));
  }
};

// JSON cannot hold bytes that are not UTF-8, so they appear as the text \xNN. It escapes control characters itself.
std::string to_utf8(std::string_view text) {
  std::string result;
  for (;;) {
    const std::string_view run(text.begin(), std::ranges::find_if(text, [](u8 c) { return c < ' ' || c == 0x7f; }));
    result += printable(run);
    if (run.size() == text.size()) return result;
    result += text[run.size()];
    text.remove_prefix(run.size() + 1);
  }
}

struct JsonValues {
  llvm::json::OStream& json;

  void operator()(std::monostate) const { json.value(nullptr); }
  void operator()(Address address) const {
    std::string text = "0x";
    append_number(text, address.value, 16);
    json.value(llvm::StringRef(text));
  }
  void operator()(const std::string& text) const {
    if (std::ranges::all_of(text, is_printable_ascii)) return json.value(llvm::StringRef(text));
    json.value(to_utf8(text));
  }
  void operator()(const std::vector<std::string>& list) const {
    json.array([&] { std::ranges::for_each(list, *this); });
  }
  void operator()(const auto& number) const {
    std::string text;
    PlainValues{text}(number);
    json.rawValue(text);
  }
};

void write_attribute(llvm::json::OStream& json, const std::string& key, const Cell& cell) {
  json.attributeBegin(key);
  std::visit(JsonValues{json}, cell);
  json.attributeEnd();
}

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

void append_json(std::string& out, const Cell& cell) {
  const auto needs_no_escape = [](char c) { return is_printable_ascii(c) && c != '"' && c != '\\'; };
  if (const auto* amount = std::get_if<Amount>(&cell)) {
    PlainValues{out}(*amount);
  } else if (const auto* address = std::get_if<Address>(&cell)) {
    append_number(out += "\"0x", address->value, 16);
    out += '"';
  } else if (const auto* text = std::get_if<std::string>(&cell);
             text != nullptr && std::ranges::all_of(*text, needs_no_escape)) {
    ((out += '"') += *text) += '"';
  } else {
    out += to_json(cell);
  }
}

void write_row(llvm::json::OStream& json, const std::vector<const Column*>& columns, size_t row) {
  json.object([&] {
    for (const Column* column : columns) write_attribute(json, column->key, column->cell(row));
  });
}

}  // namespace

std::optional<long double> number_in(const Cell& cell) {
  if (const auto* count = std::get_if<u64>(&cell)) return *count;
  if (const auto* id = std::get_if<Id>(&cell)) return id->value;
  if (const auto* amount = std::get_if<Amount>(&cell)) return static_cast<long double>(amount->value) / amount->per;
  if (const auto* real = std::get_if<double>(&cell)) return *real;
  return std::nullopt;
}

std::string to_json(const Cell& cell) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream);
  std::visit(JsonValues{json}, cell);
  return text;
}

// A table can have millions of rows, and going through the library for each key and plain value takes half as long
// again.
void write_json(const Table& table, OutputFile& out) {
  const std::vector<const Column*> columns = data_columns(table);
  std::vector<std::string> keys;
  keys.reserve(columns.size());
  for (const Column* column : columns) keys.push_back((keys.empty() ? "" : ", ") + to_json(column->key) + ": ");
  std::string line;
  out.write("[");
  for (size_t row = 0; row < table.rows; row++) {
    line = row == 0 ? "\n{" : ",\n{";
    for (size_t i = 0; i < columns.size(); i++) append_json(line += keys[i], columns[i]->cell(row));
    out.write(line += '}');
  }
  out.write(table.rows == 0 ? "]" : "\n]");
}

void write_json(const std::vector<Member>& object, OutputFile& out) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream, 1);
  json.object([&] {
    for (const Member& member : object) {
      if (const auto* cell = std::get_if<Cell>(&member.value)) {
        write_attribute(json, member.key, *cell);
      } else if (const auto* table = std::get_if<Table>(&member.value)) {
        const std::vector<const Column*> columns = data_columns(*table);
        json.attributeArray(member.key, [&] {
          for (size_t row = 0; row < table->rows; row++) write_row(json, columns, row);
        });
      } else {
        json.attributeObject(member.key, [&] {
          for (const auto& [key, value] : std::get<1>(member.value)) write_attribute(json, key, value);
        });
      }
    }
  });
  out.write(text + "\n");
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
