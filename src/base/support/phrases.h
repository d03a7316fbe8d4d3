// Numbers and commands as people read them.
#pragma once

#include <string>
#include <vector>

#include "base/support/integers.h"

namespace tally {

// "12.5%". It is "0%" or "100%" only where that is exact, and else "<0.1%" or ">99.9%".
std::string share_text(u64 part, u64 whole);

// The words, quoted for a shell.
std::string command_text(const std::vector<std::string>& words);

}  // namespace tally
