#include "profile/format/words.h"

#include <algorithm>
#include <charconv>

#include "base/support/error.h"
#include "base/support/text.h"

namespace tally::format {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t'; }

template <typename Number>
bool parse_whole(std::string_view digits, Number& value, int base) {
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  return error == std::errc() && end == digits.data() + digits.size();
}

}  // namespace

std::string_view skip_byte_order_mark(std::string_view text, std::string_view name) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) fail("{} is UTF-16 text; save it as UTF-8", name);
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return text;
}

std::string_view take_line(std::string_view& text) {
  const size_t length = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }) - text.begin();
  const std::string_view line = text.substr(0, length);
  text.remove_prefix(length);
  text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  return line;
}

std::string to_word(std::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c < '\x7f' && c != '"' && c != '\\' && c != '#'; };
  return !text.empty() && std::ranges::all_of(text, is_plain) ? std::string(text) : to_quoted_word(text);
}

std::string to_quoted_word(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return '"' + printable(escaped) + '"';
}

std::string excerpt(std::string_view word) {
  constexpr size_t kMaxLength = 40;
  return fmt::format("'{}{}'", printable(word.substr(0, kMaxLength)), word.size() > kMaxLength ? "..." : "");
}

u64 parse_address(std::string_view word) {
  u64 address = 0;
  if (!(word.starts_with("0x") || word.starts_with("0X")) || !parse_whole(word.substr(2), address, 16)) {
    fail("expected an address such as 0x4010a0, not {}", excerpt(word));
  }
  return address;
}

void WordReader::skip_blanks() {
  while (!rest_.empty() && is_blank(rest_.front())) rest_.remove_prefix(1);
  if (rest_.starts_with('#')) rest_ = {};
}

std::string_view WordReader::peek() const { return {rest_.begin(), std::ranges::find_if(rest_, is_blank)}; }

std::string_view WordReader::bare(std::string_view what) {
  if (at_end()) fail("the line ends where {} should be", what);
  const std::string_view word = peek();
  rest_.remove_prefix(word.size());
  skip_blanks();
  return word;
}

std::string WordReader::quoted() {
  std::string text;
  size_t i = 1;
  for (; i < rest_.size() && rest_[i] != '"'; i++) {
    const std::string_view escape = rest_[i] == '\\' ? rest_.substr(i, 4) : "";
    u8 byte = 0;
    if (escape.empty()) {
      text += rest_[i];
    } else if (escape.starts_with("\\\\") || escape.starts_with("\\\"")) {
      text += rest_[++i];
    } else if (escape.size() == 4 && escape[1] == 'x' && parse_whole(escape.substr(2), byte, 16)) {
      text += static_cast<char>(byte);
      i += 3;
    } else {
      fail(R"({} is no escape; write \\, \" or \xNN)", excerpt(escape.substr(0, 2)));
    }
  }
  if (i == rest_.size()) fail("a closing quote is missing");
  rest_.remove_prefix(i + 1);
  if (!rest_.empty() && !is_blank(rest_.front())) {
    fail(R"(a space must follow a closing quote; write \" within quotes)");
  }
  skip_blanks();
  return text;
}

std::string WordReader::text(std::string_view what) {
  return rest_.starts_with('"') ? quoted() : std::string(bare(what));
}

u64 WordReader::number(std::string_view what) {
  const std::string_view word = bare(what);
  u64 value = 0;
  if (!parse_whole(word, value, 10)) fail("expected {} as plain digits, below 2^64, not {}", what, excerpt(word));
  return value;
}

bool WordReader::accept(std::string_view keyword) {
  if (peek() != keyword) return false;
  bare(keyword);
  return true;
}

void WordReader::expect_end() {
  if (!at_end()) fail("{} is one word too many; put text with spaces in double quotes", excerpt(peek()));
}

}  // namespace tally::format
