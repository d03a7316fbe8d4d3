#include "profile/names/names.h"

#include <fmt/core.h>

#include <span>

#include "profile/model/query.h"
#include "profile/names/demangle.h"

namespace tally {
namespace {

constexpr std::string_view kPartMarks[] = {".cold", ".__part"};
constexpr std::string_view kCloneMarks[] = {
    ".cold",  ".__part", ".part", ".isra",        ".constprop", ".llvm",    ".lto_priv", ".localalias", ".__uniq",
    ".clone", ".warm",   ".org",  ".specialized", ".argprom",   ".argelim", ".retelim",  ".lto",        ".content"};

std::string_view without_number(std::string_view symbol) {
  const size_t dot = symbol.find_last_not_of("0123456789");
  const bool has_number = dot != std::string_view::npos && dot > 0 && symbol[dot] == '.' && dot + 1 < symbol.size();
  return has_number ? symbol.substr(0, dot) : symbol;
}

// Takes one mark, with its number if it has one, off the end.
std::string_view without_mark(std::string_view symbol, std::span<const std::string_view> marks) {
  const std::string_view stem = without_number(symbol);
  for (const std::string_view mark : marks) {
    if (stem.size() > mark.size() && stem.ends_with(mark)) return stem.substr(0, stem.size() - mark.size());
  }
  return symbol;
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

std::string_view whole_function_symbol(std::string_view symbol) { return without_mark(symbol, kPartMarks); }

// A bare number comes from LLVM and from GCC's nested functions, to keep two local names apart.
std::string_view source_symbol(std::string_view symbol) {
  for (size_t length = 0; length != symbol.size();) {
    length = symbol.size();
    symbol = without_mark(without_number(symbol), kCloneMarks);
  }
  return symbol;
}

std::string comparable_name(std::string_view symbol) {
  const bool is_stub = symbol.ends_with("@plt") || symbol.ends_with("@PLT");
  const std::string_view bare = symbol.substr(0, symbol.find('@', 1));
  return demangle(source_symbol(bare)) + (is_stub ? "@plt" : "");
}

}  // namespace tally
