#include "tool/load/input_list.h"

#include <unistd.h>

#include <charconv>

#include "base/support/error.h"
#include "base/support/file.h"
#include "profile/format/words.h"

namespace tally {
namespace {

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::string unquote(std::string_view text) {
  if (!text.starts_with('"')) return std::string(text);
  format::WordReader in(text);
  std::string path = in.text("a path");
  in.expect_end();
  return path;
}

// Wrong numbers such as -1 and 0.5 count too, so that they are refused as weights and not looked for as files.
bool starts_with_weight(std::string_view line) {
  const size_t end = line.find_first_not_of("0123456789+-. \t");
  return end != 0 && end != std::string_view::npos && line[end] == ',';
}

WeightedFile parse_line(std::string_view line) {
  WeightedFile input = starts_with_weight(line) ? parse_weighted_file(line) : WeightedFile{std::string(line)};
  input.path = unquote(trim(input.path));
  if (input.path.empty() || input.path.find('\0') != std::string::npos) fail("expected the path of a profile");
  return input;
}

}  // namespace

WeightedFile parse_weighted_file(std::string_view text) {
  const size_t comma = text.find(',');
  const std::string_view digits = trim(text.substr(0, comma));
  u64 weight = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), weight).ptr;
  if (weight == 0 || end != digits.data() + digits.size() || comma >= text.size() - 1) {
    fail("expected a positive whole number, a comma and a path, as in 3,run.tally, not {}", format::excerpt(text));
  }
  return {std::string(text.substr(comma + 1)), weight};
}

void read_input_list(const std::string& path, std::vector<WeightedFile>& inputs) {
  const std::string name = path == "-" ? "stdin" : path;
  const MappedFile file = path == "-" ? MappedFile(STDIN_FILENO, name) : MappedFile(path);
  std::string_view text = format::skip_byte_order_mark(to_text(file.bytes()), name);
  for (u64 number = 1; !text.empty(); number++) {
    const std::string_view line = trim(format::take_line(text));
    if (line.empty() || line.starts_with('#')) continue;
    try {
      inputs.push_back(parse_line(line));
    } catch (const Error& error) {
      fail("{}: line {}: {}", name, number, error.what());
    }
  }
}

}  // namespace tally
