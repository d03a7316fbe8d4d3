// Reads what llvm-bolt prints. It has no other way to say which functions it optimised.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/support/integers.h"

namespace tally::optimize {

struct BoltFunction {
  u64 size = 0;
  bool is_simple = false;    // BOLT understands its control flow, and so may change it
  bool has_profile = false;  // its counts fit that flow
};

// The functions that -print-cfg shows, by address.
std::map<u64, BoltFunction> bolt_functions(std::string_view log);

// The one that holds `address`, or null.
const BoltFunction* bolt_function_at(const std::map<u64, BoltFunction>& functions, u64 address);

bool has_bolt_error(std::string_view log);

// The first error, or else the first line that does not just report progress.
std::string bolt_error(std::string_view log);

}  // namespace tally::optimize
