#pragma once

#include <string>

namespace tally {

// As `mkdir -p`.
void make_folders(const std::string& path);

}  // namespace tally
