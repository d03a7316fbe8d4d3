#include "base/support/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>
#include <utf8.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/support/error.h"
#include "base/support/file.h"

namespace tally {
namespace {

// Those of C0 and C1, and DEL.
bool is_control(u32 code) { return code < 0x20 || (code >= 0x7f && code < 0xa0); }

}  // namespace

std::string with_separators(u64 value) {
  std::string digits = std::to_string(value);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string human_size(u64 bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; value >= 1024; prefix++) value /= 1024;
  return fmt::format("{:.1f} {}iB", value, *prefix);
}

u64 parse_size(std::string_view text) {
  u64 value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string_view unit = text.substr(end - text.data());
  const size_t power = unit.empty() ? 0 : std::string_view("KMGT").find(static_cast<char>(std::toupper(unit[0]))) + 1;
  const bool unit_is_known = unit.empty() || (power > 0 && (unit.size() == 1 || unit.substr(1) == "iB"));
  if (error != std::errc() || !unit_is_known || value > (~u64{0} >> (10 * power))) {
    fail("'{}' is not a size; write a number of bytes, or one such as 64K, 512M or 2G", text);
  }
  return value << (10 * power);
}

std::string to_hex(Bytes bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c < '\x7f'; })) return std::string(text);
  std::string result;
  const auto escape = [&](char byte) { result += fmt::format("\\x{:02x}", static_cast<u8>(byte)); };
  for (const char *next = text.data(), *end = next + text.size(); next != end;) {
    for (const char* invalid = utf8::find_invalid(next, end); next != invalid;) {
      const char* start = next;
      if (is_control(utf8::unchecked::next(next))) {
        std::for_each(start, next, escape);
      } else {
        result.append(start, next);
      }
    }
    if (next != end) escape(*next++);
  }
  return result;
}

std::string shell_quote(std::string_view word) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<u8>(c)) != 0 || std::string_view("_-+=/.,:@%").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

bool glob_matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool path_matches(const std::string& pattern, const std::string& path) {
  return glob_matches(pattern, path) || glob_matches(pattern, std::string(base_name(path)));
}

}  // namespace tally
