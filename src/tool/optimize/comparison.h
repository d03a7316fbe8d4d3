// Compares builds of one project by their training runs: whether they behave alike, and which is faster.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tool/optimize/training.h"

namespace tally::optimize {

// What the runs of one build showed, beside the first run of the original.
class Measurements {
 public:
  void add_run(const Outcome& outcome, const Outcome& reference);
  void add_recorded_run(const RecordedOutcome& recorded, const Outcome& reference);

  // How this build behaved unlike the original, as a clause. Lines in which the original's own runs differ, such as
  // those with times, do not count.
  std::optional<std::string> difference_from(const Measurements& original, bool compares_output) const;
  bool output_varies() const { return !changed_lines_.empty(); }

  // Time decides where the difference is beyond the noise, and else a saving of this share of the instructions.
  bool is_faster_than(const Measurements& other, double least_instruction_gain) const;

  // "2,521,834,102 instructions (-15.3%), 0.281 s of CPU time (-17.0%)"
  std::string summary(const Measurements& original) const;

 private:
  void compare(const Outcome& outcome, const Outcome& reference);
  bool takes_clearly_less_time_than(const Measurements& other) const;

  u64 instructions_ = 0;  // 0 if they are not known
  std::vector<double> cpu_seconds_;
  std::optional<int> other_wait_status_;
  std::set<size_t> changed_lines_;  // of stdout, from 1
};

}  // namespace tally::optimize
