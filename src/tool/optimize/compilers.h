// The user's compilers, and the flags with which each one makes a build to train and a build that uses the profile.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "views/pgo/sample_tree.h"

namespace tally::optimize {

// Each string is a list of flags for a shell.
struct Recipe {
  std::string training;
  std::string profile_option;  // the path of the profile follows it
  std::string optimising;
};

struct InstalledCompiler {
  std::string command;  // may be several words, as in "ccache gcc"
  pgo::Compiler kind = pgo::Compiler::other;
  int version = 0;
  std::vector<Recipe> recipes;  // the best first; a later one avoids what can make a build fail with an earlier one
};

// The compiler that the environment variable names, or else `fallback`. Nothing if it is neither clang nor GCC.
std::optional<InstalledCompiler> find_compiler(const char* variable, const char* fallback);

}  // namespace tally::optimize
