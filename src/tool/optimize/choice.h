// Chooses among the builds of a project.
#pragma once

#include <list>
#include <string>

#include "tool/optimize/built_files.h"
#include "tool/optimize/comparison.h"

namespace tally::optimize {

struct Build {
  Build(std::string its_name, const Paths& paths) : name(std::move(its_name)), files(paths) {}

  std::string name;
  BuiltFiles files;
  Measurements measurements;
};

// The original, the compiler's optimised build, and then perhaps BOLT's copy of that.
using Builds = std::list<Build>;

// Runs the training command with each build a few times. `files` are those that differ between the builds.
void time_builds(Builds& builds, const Paths& files, const Training& training, const Outcome& reference);

// Prints the measurements. Fails if the compiler's build does not behave like the original.
const Build& fastest_build(const Builds& builds, bool compares_output);

}  // namespace tally::optimize
