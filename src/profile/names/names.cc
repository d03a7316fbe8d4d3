// Compilers derive symbols from a function's own: GCC splits `parse` into `parse.part.0` and `parse.cold`. Those
// suffixes mean something only in languages whose names hold no dots. In Go, `main.(*Page).cold` is a method.
#include "profile/names/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <span>

#include "profile/model/query.h"
#include "profile/names/demangle.h"

namespace tally {
namespace {

using Words = std::span<const std::string_view>;

constexpr std::string_view kSplitSuffixes[] = {"cold", "__part"};
// A number always follows these, so Go's `main.clone` is not a clone of `main`.
constexpr std::string_view kNumberedCloneSuffixes[] = {"__part", "part",  "isra", "constprop", "llvm",   "lto_priv",
                                                       "__uniq", "clone", "org",  "lto",       "content"};
constexpr std::string_view kOtherCloneSuffixes[] = {"cold",    "warm",    "localalias", "specialized",
                                                    "argprom", "argelim", "retelim"};
// The starts of suffixes for code that is a function in its own right: OpenMP bodies, and versions for one CPU.
constexpr std::string_view kVariantPrefixes[] = {"_omp_", "omp_", "_loopfn", "simdclone", "default", "resolver",
                                                 "arch_", "sse",  "ssse",    "avx",       "popcnt",  "bmi"};

bool is_number(std::string_view word) {
  return !word.empty() && word.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_one_of(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

// Removes the last dot and what follows it, and returns what followed. Empty if there is no dot.
std::string_view take_suffix(std::string_view& symbol) {
  const size_t dot = symbol.rfind('.');
  if (dot == std::string_view::npos || dot == 0) return {};
  const std::string_view suffix = symbol.substr(dot + 1);
  symbol = symbol.substr(0, dot);
  return suffix;
}

// Whether a compiler of the C family, Fortran or Rust added every dotted part of the symbol.
bool has_only_compiler_suffixes(std::string_view symbol) {
  if (symbol.starts_with("_Z") || symbol.starts_with("_R") || symbol.starts_with("_GLOBAL_")) return true;
  bool is_numbered = false;
  for (std::string_view suffix; !(suffix = take_suffix(symbol)).empty(); is_numbered = is_number(suffix)) {
    const bool is_known =
        is_number(suffix) || is_one_of(suffix, kOtherCloneSuffixes) ||
        (is_numbered && is_one_of(suffix, kNumberedCloneSuffixes)) ||
        std::ranges::any_of(kVariantPrefixes, [&](std::string_view prefix) { return suffix.starts_with(prefix); });
    if (!is_known) return false;
  }
  return symbol.find('/') == std::string_view::npos;
}

// OCaml ends each symbol with a serial number, as in `camlProg__fib_267`, which any edit higher up in the file changes.
std::string_view without_ocaml_number(std::string_view symbol) {
  const bool is_ocaml =
      symbol.size() > 4 && symbol.starts_with("caml") && std::isupper(static_cast<u8>(symbol[4])) != 0;
  const size_t underscore = symbol.rfind('_');
  const bool has_number = underscore != std::string_view::npos && is_number(symbol.substr(underscore + 1));
  return is_ocaml && has_number ? symbol.substr(0, underscore) : symbol;
}

}  // namespace

std::string symbol_name(std::string_view symbol, u64 address) {
  return symbol.empty() ? fmt::format("{:#x}", address) : demangle(symbol);
}

std::string function_name(const Function& function) { return symbol_name(function.symbol, function.address); }

std::string_view frame_symbol(const Profile& profile, Frame frame) {
  if (frame.module == kNoModule) return "";
  const Function* function = function_starting_at(profile.modules[frame.module], frame.address);
  return function == nullptr ? std::string_view() : function->symbol;
}

std::string frame_name(const Profile& profile, Frame frame) {
  return frame.module == kNoModule ? "[folded]" : symbol_name(frame_symbol(profile, frame), frame.address);
}

std::string_view whole_function_symbol(std::string_view symbol) {
  std::string_view stem = symbol;
  std::string_view suffix = take_suffix(stem);
  if (is_number(suffix)) suffix = take_suffix(stem);
  return is_one_of(suffix, kSplitSuffixes) && has_only_compiler_suffixes(symbol) ? stem : symbol;
}

// A bare number comes from LLVM and from GCC's nested functions, to keep two local names apart.
std::string_view source_symbol(std::string_view symbol) {
  if (!has_only_compiler_suffixes(symbol)) return symbol;
  for (std::string_view stem = symbol;; symbol = stem) {
    const std::string_view suffix = take_suffix(stem);
    if (!is_number(suffix) && !is_one_of(suffix, kNumberedCloneSuffixes) && !is_one_of(suffix, kOtherCloneSuffixes)) {
      return symbol;
    }
  }
}

bool is_outlined_part(std::string_view symbol) {
  return symbol.find(".part.") != std::string_view::npos && has_only_compiler_suffixes(symbol);
}

std::string comparable_name(std::string_view symbol) {
  const bool is_stub = symbol.ends_with("@plt") || symbol.ends_with("@PLT");
  const std::string_view bare = symbol.substr(0, symbol.find('@', 1));
  return demangle(without_ocaml_number(source_symbol(bare))) + (is_stub ? "@plt" : "");
}

}  // namespace tally
