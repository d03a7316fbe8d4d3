// The three manglings. Each function returns nothing for a symbol that is not one of its own.
//
// A mangled name can refer to its own earlier parts, so 300 bytes can stand for gigabytes. The demanglers have no limit
// of their own, so a name is measured first, and one that is too large stays mangled.
#pragma once

#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tally::mangling {

// Roughly in characters.
constexpr size_t kMaxNameSize = 1 << 18;

std::optional<std::string> demangle_cxx(std::string_view symbol, bool with_signature);
std::optional<std::string> demangle_legacy_rust(std::string_view symbol);
std::optional<std::string> demangle_rust(std::string_view symbol);

// LLVM hands over text from malloc.
using MallocText = std::unique_ptr<char, decltype(&std::free)>;

}  // namespace tally::mangling
