#include "tool/optimize/bolt_log.h"

#include <algorithm>
#include <cstdlib>

namespace tally::optimize {
namespace {

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string value_of(std::string_view field) { return std::string(field.substr(field.find(':') + 1)); }

u64 number_of(std::string_view field) { return std::strtoull(value_of(field).c_str(), nullptr, 0); }

std::string_view first_error(std::string_view log) {
  while (!log.empty()) {
    const std::string_view line = take_line(log);
    for (const std::string_view mark : {"BOLT-ERROR: ", "LLVM ERROR: "}) {
      if (const size_t at = line.find(mark); at != std::string_view::npos) return line.substr(at + mark.size());
    }
  }
  return {};
}

}  // namespace

std::map<u64, BoltFunction> bolt_functions(std::string_view log) {
  std::map<u64, BoltFunction> functions;
  BoltFunction* current = nullptr;
  while (!log.empty()) {
    const std::string_view line = take_line(log);
    if (line.starts_with("  Address  ")) current = &functions[number_of(line)];
    if (line == "}") current = nullptr;
    if (current == nullptr) continue;
    if (line.starts_with("  Size  ")) current->size = number_of(line);
    if (line.starts_with("  IsSimple  ")) current->is_simple = number_of(line) != 0;
    if (line.starts_with("  Profile Acc")) current->has_profile = std::strtod(value_of(line).c_str(), nullptr) == 100;
  }
  return functions;
}

const BoltFunction* bolt_function_at(const std::map<u64, BoltFunction>& functions, u64 address) {
  const auto after = functions.upper_bound(address);
  if (after == functions.begin()) return nullptr;
  const auto& [start, function] = *std::prev(after);
  return address - start < function.size ? &function : nullptr;
}

bool has_bolt_error(std::string_view log) { return !first_error(log).empty(); }

std::string bolt_error(std::string_view log) {
  std::string_view message = first_error(log);
  while (message.empty() && !log.empty()) {
    const std::string_view line = take_line(log);
    if (!line.starts_with("BOLT-") && !line.starts_with("Binary Function") &&
        line.find(": ") != std::string_view::npos && !line.starts_with(' ')) {
      message = line;
    }
  }
  if (message.ends_with('.')) message.remove_suffix(1);
  return message.empty() ? "it gave no reason" : std::string(message);
}

}  // namespace tally::optimize
