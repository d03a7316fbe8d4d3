#include "profile/names/abridge.h"

#include <algorithm>
#include <initializer_list>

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

void erase_all(std::string& text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    for (size_t at = 0; (at = text.find(part, at)) != std::string::npos;) text.erase(at, part.size());
  }
}

// A lambda or a closure is known by the function that it is in.
bool is_nameless(std::string_view scope) {
  return scope.starts_with('{') || scope.starts_with('\'') || scope.starts_with('$') || scope.starts_with("<…>");
}

// The length of the first word of a return type, or of the first scope, with what ends it. 0 if the name starts with
// the function's own. The contents of its brackets are gone already.
size_t outer_part_length(std::string_view name) {
  if (name.starts_with(kOperator) && name.find_first_of(" ()<>[]=+-*/%&|^~!,\"") == kOperator.size()) return 0;
  const size_t scope = name.find("::");
  const size_t space = name.find(' ');
  if (scope < space) return is_nameless(name.substr(scope + 2)) ? 0 : scope + 2;
  // After the parameters, a space starts a qualifier such as `const`.
  const bool ends_signature =
      space != name.npos && name.substr(0, space).ends_with(')') && !name.starts_with("decltype");
  return space != name.npos && !ends_signature && name.find('(', space) != name.npos ? space + 1 : 0;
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
  // A tree's rows start with spaces, perhaps after "[+24]".
  const size_t start = std::min(name.size(), name.find_first_not_of(' ', name.starts_with("[+") ? name.find(' ') : 0));
  const size_t end = std::max(start, std::min({name.size(), name.find(" (."), name.find(kInlinedMark)}));
  const std::string indent = name.substr(0, start);
  const std::string suffix = name.substr(end);
  name = name.substr(start, end - start);
  const auto fits = [&] { return indent.size() + characters_in(name) + suffix.size() <= width; };
  if (!fits()) name = replace_brackets(name, '<', '>', "<…>");
  if (!fits()) erase_all(name, {"(anonymous namespace)::", "[abi:cxx11]"});
  if (!fits()) name = replace_brackets(name, '(', ')', "(…)");
  while (!fits()) {
    const size_t length = outer_part_length(name);
    if (length == 0) break;
    name.erase(0, length);
  }
  if (!fits()) erase_all(name, {"<…>", "(…)", " const"});
  return indent + name + suffix;
}

}  // namespace tally
