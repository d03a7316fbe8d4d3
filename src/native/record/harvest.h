// Takes the counts out of the counter files: those of ended processes while the recording goes on, so that their memory
// is freed, and all the rest for a profile.
#pragma once

#include <future>

#include "native/record/counter_files.h"
#include "native/record/trace_reader.h"

namespace tally::record {

class Harvest {
 public:
  Harvest(const RecordingSettings& settings, const cache::RewrittenFiles& rewritten, CounterFiles& files);

  // Returns whether there was anything to read.
  bool read_timelines();
  // Looks for ended processes and full windows. They are summed on another thread, since processes wait for answers.
  void sweep();

  // `why_running` goes with the processes that have not ended. After the last profile nothing more can be asked.
  solve::BuiltProfile profile(const Programs& programs, const std::string& why_running, bool is_last);
  void set_exit(u64 process, const std::string& exit);

 private:
  using Files = std::vector<std::shared_ptr<CounterFile>>;

  void wait();
  void sum(const Files& ended, const Files& filled);

  CounterFiles& files_;
  solve::Summation summation_;  // the other thread's while `work_` is valid
  std::optional<TraceReader> trace_;
  Files ended_;
  std::future<void> work_;
};

}  // namespace tally::record
