// What tally does when it is started as valgrind, or as callgrind_control. Both return the exit status.
#pragma once

#include <string>
#include <vector>

namespace tally::valgrind {

// Becomes the program, unless it fails or is only asked for its version.
int run_as_valgrind(const std::vector<std::string>& words);

int run_as_callgrind_control(const std::vector<std::string>& words);

}  // namespace tally::valgrind
