// Runs the training command again and again, with the same input each time, and keeps what it prints.
#pragma once

#include <string>
#include <vector>

#include "base/support/file.h"
#include "profile/model/profile.h"

namespace tally::optimize {

struct Outcome {
  int wait_status = 0;
  std::string output;  // stdout
  std::string errors;  // stderr
  double cpu_seconds = 0;
};

struct RecordedOutcome {
  Outcome outcome;
  Profile profile;
};

class Training {
 public:
  // Reads what tally's own stdin holds, unless it is a device, or a pipe that nobody has written to.
  explicit Training(std::vector<std::string> command);

  Outcome run() const;
  RecordedOutcome record() const;

 private:
  template <typename Run>
  Outcome with_own_streams(Run run) const;

  std::vector<std::string> command_;
  MappedFile input_;
};

// "exited with status 3", or "was killed (Aborted)".
std::string ending_text(int wait_status);

}  // namespace tally::optimize
