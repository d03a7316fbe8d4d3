#include "tool/optimize/options.h"

#include <filesystem>

#include "base/support/error.h"
#include "base/support/process.h"
#include "tool/optimize/training.h"

namespace tally::optimize {

// A run that failed has mostly trained the code that reports errors.
void check_training_status(const Options& options, int wait_status) {
  if (wait_status == 0 || options.ignores_status) return;
  fail("{} {}, so nothing was optimised; if that is as it should be, add --ignore-status", options.command[0],
       ending_text(wait_status));
}

void check_output_is_no_input(const Options& options, const Profile& profile) {
  if (!std::filesystem::is_regular_file(options.output)) return;
  std::vector<std::string> inputs(options.command.begin() + 1, options.command.end());
  inputs.push_back(find_program(options.command[0]).value_or(""));
  for (const Module& module : profile.modules) inputs.push_back(module.path);
  for (const std::string& input : inputs) {
    std::error_code missing;
    if (std::filesystem::equivalent(options.output, input, missing)) {
      fail("the output would replace {}, which the command uses; give -o another file", input);
    }
  }
}

}  // namespace tally::optimize
