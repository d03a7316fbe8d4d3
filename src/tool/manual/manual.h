// The files that describe the command line to man and to shells.
#pragma once

#include <string>
#include <vector>

#include "base/cli/command.h"

namespace tally::manual {

using Commands = std::vector<cli::Command>;

std::string man_page(const Commands& commands);
std::string bash_completions(const Commands& commands);
std::string zsh_completions(const Commands& commands);
std::string fish_completions(const Commands& commands);

}  // namespace tally::manual
