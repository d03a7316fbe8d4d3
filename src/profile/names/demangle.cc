#include "profile/names/demangle.h"

#include "profile/names/abridge.h"
#include "profile/names/manglings.h"

namespace tally {
namespace {

// The demanglers recurse as deep as a symbol is long.
constexpr size_t kMaxSymbolLength = 8192;

std::optional<std::string> demangle_bare(std::string_view symbol, bool with_signature) {
  if (symbol.size() > kMaxSymbolLength) return std::nullopt;
  if (!symbol.starts_with("_Z")) return mangling::demangle_rust(symbol);
  if (std::optional<std::string> name = mangling::demangle_legacy_rust(symbol)) return name;
  return mangling::demangle_cxx(symbol, with_signature);
}

}  // namespace

std::string demangle(std::string_view symbol) {
  const std::string_view bare = symbol.substr(0, symbol.find('@'));
  std::optional<std::string> name = demangle_bare(bare, true);
  return name ? std::move(name->append(symbol.substr(bare.size()))) : std::string(symbol);
}

std::string name_without_signature(std::string_view symbol) {
  return demangle_bare(symbol.substr(0, symbol.find('@')), false).value_or("");
}

std::string name_without_templates(std::string_view symbol) {
  return replace_brackets(replace_brackets(name_without_signature(symbol), '<', '>', ""), '[', ']', "");
}

}  // namespace tally
