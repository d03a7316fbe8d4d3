#include "base/support/phrases.h"

#include <fmt/core.h>

#include "base/support/text.h"

namespace tally {

std::string share_text(u64 part, u64 whole) {
  if (part == 0 || whole == 0) return "0%";
  if (part == whole) return "100%";
  const double value = 100.0 * static_cast<double>(part) / static_cast<double>(whole);
  if (value < 0.1) return "<0.1%";
  return part < whole && value > 99.9 ? ">99.9%" : fmt::format("{:.1f}%", value);
}

std::string command_text(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + shell_quote(word);
  return text;
}

}  // namespace tally
