// clang's DWARF 5 and rustc state each file's MD5, which settles the question. GCC states none, but its debug info says
// on which line each function is declared: if it has `checksum` on line 1, and line 1 reads `int never_called(int n)`,
// this is another file. Macros can make up names, so a line that may hold one counts neither for nor against.
#include "binary/symbols/source_check.h"

#include <algorithm>
#include <cctype>

namespace tally::symbols {
namespace {

bool is_name_character(char c) { return std::isalnum(static_cast<u8>(c)) != 0 || c == '_' || c == '$'; }

// "vector" for the names `vector<int>` and `~vector`. Empty for an operator, and for a name that the compiler made up.
std::string_view identifier_of(std::string_view name) {
  if (name.starts_with('~')) name.remove_prefix(1);
  name = name.substr(0, name.find_first_of("<["));
  const bool is_plain = std::ranges::all_of(name, is_name_character) && !name.starts_with("operator") &&
                        !name.starts_with("_GLOBAL_") && !name.starts_with("__cxx_") && !name.starts_with("__static_");
  return is_plain ? name : std::string_view();
}

// Whether the line calls what may be a macro that expands to `name`. That is a word before a parenthesis that starts
// the line, is in capitals, or is a part of `name`, as `inflate` is of `z_inflate`.
bool may_expand_to(std::string_view line, std::string_view name) {
  bool is_first = true;
  for (auto at = line.begin(); (at = std::find_if(at, line.end(), is_name_character)) != line.end(); is_first = false) {
    const std::string_view word(at, std::find_if_not(at, line.end(), is_name_character));
    at += std::ssize(word);
    const auto next = std::find_if(at, line.end(), [](char c) { return c != ' ' && c != '\t'; });
    const bool is_upper = std::ranges::none_of(word, [](u8 c) { return std::islower(c) != 0; }) &&
                          std::ranges::count_if(word, [](u8 c) { return std::isupper(c) != 0; }) > 1;
    if (next == line.end() || *next != '(') {
      if (is_upper && is_first) return true;  // a macro with no arguments
    } else if (is_first || is_upper || name.find(word) != std::string_view::npos) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool is_other_text(const SourceFile& file, const std::array<u8, 16>& md5_of_text,
                   std::span<const std::string_view> lines) {
  if (file.md5) return *file.md5 != md5_of_text;
  if (!file.declarations) return false;
  int balance = 0;
  for (const Declaration& declaration : file.declarations()) {
    const std::string_view name = identifier_of(declaration.name);
    if (name.empty() || declaration.line == 0) continue;
    const std::string_view line = declaration.line <= lines.size() ? lines[declaration.line - 1] : "";
    // GCC gives the line on which a qualified name starts, and `vector<T>::` may stand on a line of its own.
    const bool continues = line.find("::") != std::string_view::npos && declaration.line < lines.size();
    if (line.find(name) != std::string_view::npos ||
        (continues && lines[declaration.line].find(name) != std::string_view::npos)) {
      balance++;
    } else if (!may_expand_to(line, name)) {
      balance--;
    }
  }
  return balance < 0;
}

}  // namespace tally::symbols
