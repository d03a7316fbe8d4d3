// The files in which compilers take a sample tree.
#pragma once

#include <vector>

#include "views/pgo/sample_tree.h"

namespace tally::pgo {

// For clang -fprofile-sample-use.
std::string llvm_profile(const SampleTree& tree);

// For -fauto-profile. Each GCC reads one version of the format only.
std::vector<u8> gcc_profile(const SampleTree& tree, int gcc_version);

}  // namespace tally::pgo
