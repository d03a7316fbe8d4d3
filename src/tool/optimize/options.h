// What `tally optimize` was asked to do, and the checks that it makes with or without --build.
#pragma once

#include <string>
#include <vector>

#include "tool/optimize/bolt_run.h"

namespace tally::optimize {

struct Options {
  std::string build;                 // a shell command; empty for BOLT alone
  std::vector<std::string> command;  // the training run
  std::string module;                // a glob for the file to write; empty for the command's own program
  std::string output;
  bool ignores_status = false;
  bool ignores_output = false;
  BoltSettings bolt;  // with `build`, its program is empty if there is no BOLT
};

// Fails if the training run has failed, unless that is as it should be.
void check_training_status(const Options& options, int wait_status);

// Fails if the output is a file that the command names, or that ran in `profile`.
void check_output_is_no_input(const Options& options, const Profile& profile = {});

}  // namespace tally::optimize
