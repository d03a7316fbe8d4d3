#pragma once

#include <string>
#include <string_view>

namespace tally {

// The name of a C++ or Rust symbol as people write it; any other symbol is returned as it is. Rust's hashes are left
// out. A suffix such as `.cold` or `@plt` stays.
std::string demangle(std::string_view symbol);

// A C++ symbol's name with no return type and no parameters: "ns::f<int>". Empty for other symbols.
std::string name_without_signature(std::string_view symbol);

}  // namespace tally
