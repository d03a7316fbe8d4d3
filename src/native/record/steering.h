// What a recording does with the steps that its programs, or `tally control`, ask for.
#pragma once

#include <span>

#include "native/record/counter_files.h"

namespace tally::record {

class Steering {
 public:
  virtual ~Steering() = default;

  // For each counter file that is handed out. `forked_from` is null for that of a new program.
  virtual void welcome(const std::shared_ptr<CounterFile>& file, const CounterFile* forked_from) = 0;

  // `files` are those of the processes that are meant. Returns what goes with the answer, and fails to refuse the step.
  virtual std::vector<u8> take(abi::Step step, std::span<const std::shared_ptr<CounterFile>> files,
                               const std::string& name, bool is_from_outside) = 0;
};

}  // namespace tally::record
