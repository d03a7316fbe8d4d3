// How `tally merge` is told its inputs and their weights.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tool/load/load.h"

namespace tally {

// "N,PATH".
WeightedFile parse_weighted_file(std::string_view text);

// Appends the inputs of a list ("-" is stdin): PATH or N,PATH on each line, with blank lines and # comments between.
void read_input_list(const std::string& path, std::vector<WeightedFile>& inputs);

}  // namespace tally
