// Starting the command, as execvp() would.
#pragma once

#include <sys/types.h>

#include "native/record/service.h"

namespace tally::record {

struct Command {
  std::string name;  // the path that exec would be given
  std::vector<std::string> given_arguments;
  Descriptor program;                  // the file itself, or a script's interpreter; closed if it cannot be read
  std::vector<std::string> arguments;  // for `program`
};

// Fails with exit status 127 if there is no such command, and 126 if it cannot be run.
Command find_command(const std::vector<std::string>& words);

// The running command. Signals that are sent to tally meanwhile go to it.
class Child {
 public:
  Child(const Command& command, const Prepared& program, Service& service, bool is_repeatable);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  // Readable once the command has ended; negative on a kernel without such descriptors.
  int descriptor() const { return descriptor_.get(); }
  // Its wait status, once it has ended.
  std::optional<int> poll();
  // Whether tally was asked to stop after the command had ended.
  static bool was_interrupted();

 private:
  pid_t pid_ = 0;
  Descriptor descriptor_;
  std::optional<int> wait_status_;
};

}  // namespace tally::record
