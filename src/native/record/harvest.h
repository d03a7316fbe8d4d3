// Takes the counts out of the counter files: those of ended processes while the recording goes on, so that their memory
// is freed, and all the rest for a profile.
#pragma once

#include <future>

#include "native/record/sampler.h"
#include "native/record/trace_reader.h"

namespace tally::record {

class Harvest {
 public:
  // `sampler` may be null.
  Harvest(const RecordingSettings& settings, const solve::Measures& measures, const cache::RewrittenFiles& rewritten,
          CounterFiles& files, Sampler* sampler);

  // Returns whether there was anything to read.
  bool read_timelines();
  // Looks for ended processes and full windows. They are summed on another thread, since processes wait for answers.
  void sweep();

  enum class Occasion : u8 {
    interval,
    step,  // threads are held for a moment, and the profile does not complain of processes that still run
    end,   // nothing more can be asked afterwards
  };
  solve::BuiltProfile profile(const Programs& programs, Occasion occasion);

  void forget_runs_of_regions();
  // As of the last profile.
  const std::set<std::string>& without_allocator() const { return without_allocator_; }
  void set_exit(u64 process, int wait_status);

 private:
  using Files = std::vector<std::shared_ptr<CounterFile>>;

  void wait();
  void sum(const Files& ended, const Files& filled);

  void add_file(const CounterFile& file, bool is_running, solve::Summation& summation);

  CounterFiles& files_;
  Sampler* sampler_;
  std::set<std::string> without_allocator_;
  solve::Summation summation_;  // the other thread's while `work_` is valid
  std::optional<TraceReader> trace_;
  Files ended_;
  std::future<void> work_;
};

}  // namespace tally::record
