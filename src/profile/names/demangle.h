#pragma once

#include <string>
#include <string_view>

namespace tally {

// The name of a C++ or Rust symbol as people write it; any other symbol is returned as it is. Rust's hashes are left
// out. A suffix such as `.cold` or `@plt` stays.
std::string demangle(std::string_view symbol);

// The same with no return type and no parameters: "ns::f<int>". Empty for a symbol that is not mangled.
std::string name_without_signature(std::string_view symbol);
// Also with no template arguments and ABI tags: "ns::f".
std::string name_without_templates(std::string_view symbol);

}  // namespace tally
