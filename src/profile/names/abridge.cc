#include "profile/names/abridge.h"

#include <algorithm>

namespace tally {
namespace {

constexpr std::string_view kOperator = "operator";

// The length of the word `operator` and its signs, if they start `text`.
size_t operator_length(std::string_view text) {
  if (!text.starts_with(kOperator)) return 0;
  text.remove_prefix(kOperator.size());
  for (const std::string_view signs : {"<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "<", ">"}) {
    if (text.starts_with(signs)) return kOperator.size() + signs.size();
  }
  return 0;
}

}  // namespace

size_t characters_in(std::string_view text) { return std::ranges::count_if(text, starts_character); }

std::string replace_brackets(std::string_view name, char open, char close, std::string_view mark) {
  std::string result;
  size_t depth = 0;
  for (size_t at = 0, length = 1; at < name.size(); at += length) {
    length = std::max<size_t>(operator_length(name.substr(at)), name.substr(at).starts_with("->") ? 2 : 1);
    if (name.substr(at).starts_with("()") || name.substr(at).starts_with("[]")) length = 2;
    if (length == 1 && name[at] == open) {
      if (depth++ == 0) result += mark;
    } else if (depth == 0) {
      result += name.substr(at, length);
    } else if (length == 1 && name[at] == close) {
      depth--;
    }
  }
  return depth == 0 ? result : std::string(name);
}

std::string abridge(std::string name, size_t width) {
  const std::string clone_mark = name.substr(std::min(name.size(), name.find(" (.")));
  name.resize(name.size() - clone_mark.size());
  const auto fits = [&] { return characters_in(name) + clone_mark.size() <= width; };
  if (!fits()) name = replace_brackets(name, '<', '>', "<…>");
  if (!fits()) name = replace_brackets(name, '(', ')', "(…)");
  // A tree's rows start with spaces, perhaps after "[+24]".
  const size_t start = std::min(name.size(), name.find_first_not_of(' ', name.starts_with("[+") ? name.find(' ') : 0));
  while (!fits()) {
    const size_t parameters = name.rfind('(');
    const size_t space = parameters == std::string::npos ? parameters : name.find(' ', start);
    const size_t scope = name.find("::", start);
    if (std::min(space, scope) >= std::min(name.find(kOperator, start), parameters)) break;
    name.erase(start, (space < scope ? space + 1 : scope + 2) - start);
  }
  return name + clone_mark;
}

}  // namespace tally
