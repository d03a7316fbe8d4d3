#include "names/demangle.h"

#include <llvm/Demangle/Demangle.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <optional>
#include <vector>

namespace tally {
namespace {

// The demanglers recurse as deep as a symbol is long.
constexpr size_t kMaxSymbolLength = 8192;

std::optional<std::string> adopt(char* text) {
  const std::unique_ptr<char, decltype(&std::free)> owner(text, &std::free);
  return text == nullptr ? std::nullopt : std::optional<std::string>(text);
}

bool is_rust_hash(std::string_view part) {
  const auto is_hex = [](unsigned char c) { return std::isxdigit(c) != 0; };
  return part.size() == 17 && part[0] == 'h' && std::ranges::all_of(part.substr(1), is_hex);
}

// What the escape between two dollar signs stands for, or nothing.
std::string rust_escape(std::string_view code) {
  constexpr std::pair<std::string_view, const char*> kEscapes[] = {{"LT", "<"}, {"GT", ">"}, {"LP", "("}, {"RP", ")"},
                                                                   {"C", ","},  {"RF", "&"}, {"BP", "*"}, {"SP", "@"}};
  for (const auto& [name, text] : kEscapes) {
    if (code == name) return text;
  }
  unsigned point = 0;
  const char* end = code.data() + code.size();
  if (!code.starts_with('u') || std::from_chars(code.data() + 1, end, point, 16).ptr != end) return "";
  if (point == 0 || point > 0x10ffff) return "";
  const int followers = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  std::string utf8(1, static_cast<char>((followers == 0 ? 0 : 0xff80 >> followers) | point >> 6 * followers));
  for (int i = followers - 1; i >= 0; i--) utf8 += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
  return utf8;
}

void append_rust_part(std::string& name, std::string_view part) {
  if (part.starts_with("_$")) part.remove_prefix(1);
  while (!part.empty()) {
    const size_t close = part[0] == '$' ? part.find('$', 1) : std::string_view::npos;
    const std::string escaped = close == std::string_view::npos ? "" : rust_escape(part.substr(1, close - 1));
    const bool is_separator = part.starts_with("..");
    name += !escaped.empty() ? escaped : is_separator ? "::" : std::string(1, part[0]);
    part.remove_prefix(!escaped.empty() ? close + 1 : is_separator ? 2 : 1);
  }
}

// Rust's legacy symbols look like C++ ones: _ZN, parts that each start with their length, a hash as the last, and E.
std::optional<std::string> demangle_legacy_rust(std::string_view symbol) {
  if (!symbol.starts_with("_ZN") || symbol.find("17h") == std::string_view::npos) return std::nullopt;
  symbol.remove_prefix(3);
  std::vector<std::string_view> parts;
  while (!symbol.starts_with('E')) {
    size_t length = 0;
    symbol.remove_prefix(std::from_chars(symbol.data(), symbol.data() + symbol.size(), length).ptr - symbol.data());
    if (length == 0 || length > symbol.size()) return std::nullopt;
    parts.push_back(symbol.substr(0, length));
    symbol.remove_prefix(length);
  }
  const std::string_view suffix = symbol.substr(1);
  if (parts.size() < 2 || !is_rust_hash(parts.back()) || (!suffix.empty() && suffix[0] != '.')) return std::nullopt;
  parts.pop_back();
  std::string name;
  for (const std::string_view part : parts) append_rust_part(name.empty() ? name : name += "::", part);
  return suffix.empty() ? name : name + " (" + std::string(suffix) + ")";
}

std::optional<std::string> demangle_bare(std::string_view symbol) {
  if (symbol.size() > kMaxSymbolLength) return std::nullopt;
  if (symbol.starts_with("_R")) return adopt(llvm::rustDemangle(symbol));
  if (!symbol.starts_with("_Z")) return std::nullopt;
  if (std::optional<std::string> name = demangle_legacy_rust(symbol)) return name;
  return adopt(llvm::itaniumDemangle(symbol));
}

}  // namespace

std::string demangle(std::string_view symbol) {
  const std::string_view bare = symbol.substr(0, symbol.find('@'));
  std::optional<std::string> name = demangle_bare(bare);
  return name ? std::move(name->append(symbol.substr(bare.size()))) : std::string(symbol);
}

std::string name_without_signature(std::string_view symbol) {
  if (!symbol.starts_with("_Z") || symbol.size() > kMaxSymbolLength) return "";
  llvm::ItaniumPartialDemangler parser;
  const std::string terminated(symbol);
  if (parser.partialDemangle(terminated.c_str())) return "";
  return adopt(parser.getFunctionName(nullptr, nullptr)).value_or("");
}

}  // namespace tally
