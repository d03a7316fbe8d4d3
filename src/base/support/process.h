#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tally {

// Exit statuses, as a shell has them.
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

// Searches $PATH as a shell does. A name with a slash is returned as it is if that file exists.
std::optional<std::string> find_program(const std::string& name);

struct ProgramResult {
  int wait_status = 0;
  std::string output;  // stdout and stderr together

  bool succeeded() const { return wait_status == 0; }
};

// Runs a helper program to its end, with no shell and with stdin from /dev/null.
ProgramResult run_program(const std::vector<std::string>& arguments);

// A null-terminated array for exec. It points into `strings`.
std::vector<char*> to_argv(const std::vector<std::string>& strings);

// Makes tally end as its child did. It returns the child's exit status, or raises the signal that killed the child.
int pass_on_wait_status(int wait_status);

}  // namespace tally
