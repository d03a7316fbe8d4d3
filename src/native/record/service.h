// Answers the requests of abi/protocol.h, whichever way they have come.
#pragma once

#include <set>

#include "native/record/steering.h"

namespace tally::record {

struct Question {
  abi::Request request{};
  std::string path;
  std::vector<Descriptor> files;
  pid_t sender = 0;
  bool is_from_own_user = false;

  // What has been found out, in case the answer must wait.
  std::optional<Program> program;
  std::optional<cache::OriginalFile> library;
};

class Service {
 public:
  Service(cache::RewrittenFiles& files, Programs& programs, CounterFiles& counters, Steering& steering,
          bool is_stand_in)
      : files_(files), programs_(programs), counters_(counters), steering_(steering), is_stand_in_(is_stand_in) {}

  // Nothing while a file is being rewritten. It never fails: the program is running, and must not suffer for it.
  std::optional<Reply> answer(Question& question);
  // The same for the command's own program, but this can fail.
  std::optional<Reply> answer_program(Question& question);

 private:
  std::optional<Reply> dispatch(Question& question);
  Descriptor add_counter_file(Owner owner, const std::shared_ptr<CounterFile>& askers, bool is_fork);
  Reply control(const Question& question);
  Program identify_program(Question& question, const CounterFile* askers);

  cache::RewrittenFiles& files_;
  Programs& programs_;
  CounterFiles& counters_;
  Steering& steering_;
  bool is_stand_in_;
  std::set<std::string> warnings_;
};

}  // namespace tally::record
