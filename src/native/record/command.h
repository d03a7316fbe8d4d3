// Finds the program that a command runs, as execvp() and the kernel would.
#pragma once

#include <string>
#include <vector>

#include "base/support/file.h"

namespace tally::record {

struct Command {
  std::string name;  // the path that exec would be given
  std::vector<std::string> given_arguments;
  std::string program_name;  // the same, or a script's interpreter
  Descriptor program;        // these two are closed if they cannot be read
  Descriptor loader;
  std::vector<std::string> arguments;  // for `program`
};

// Fails with exit status 127 if there is no such command, and 126 if it cannot be run.
Command find_command(const std::vector<std::string>& words);

}  // namespace tally::record
