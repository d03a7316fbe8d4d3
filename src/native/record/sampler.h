// Finds out where threads spend the time between their system calls, for --time. A thread of the recorder looks at each
// window about a thousand times a second, and notes its innermost frame. The program is not disturbed by that.
//
// Where the kernel gives them, addresses add what frames cannot: the time in code that is not counted, and without
// stacks that of each instruction.
#pragma once

#include <mutex>
#include <thread>

#include "native/record/clock_events.h"
#include "native/record/thread_clock.h"

namespace tally::record {

class Sampler {
 public:
  // With `samples_addresses`, the events are the samples.
  Sampler(const cache::RewrittenFiles& rewritten, ClockEvents& events, const solve::Measures& measures);

  void watch(const std::shared_ptr<CounterFile>& file);

  // All of the file's samples so far. After the last, the file is forgotten. Any thread may ask.
  std::vector<solve::Sample> samples_of(const CounterFile& file, bool is_last);
  u64 count() const { return count_; }

 private:
  struct Process {
    std::unique_ptr<SharedPages> record;
    AddressMap addresses;
    pid_t id = 0;
    u32 extents_size = 0;  // these two as last seen
    u32 code_size = 0;
    std::map<u32, std::unique_ptr<SharedPages>> windows;  // by number
    std::map<u32, ThreadClock> threads;                   // by id
    SampledTimes times;
  };
  struct File {
    std::shared_ptr<CounterFile> file;
    std::unique_ptr<SharedPages> header;
    u32 last_page = 0;
    std::map<u32, Process> processes;  // by page
  };

  void tick();
  void refresh(File& file);
  void look_at(Process& process, u64 now, u64 weight);
  void sample(Process& process, ThreadClock& clock, SamplePlace place, const abi::Window& header, u64 now, u64 weight);

  const cache::RewrittenFiles& rewritten_;
  ClockEvents& events_;
  solve::Measures measures_;
  std::mutex mutex_;
  std::map<u64, File> files_;                  // by serial
  std::map<u32, std::vector<u64>> addresses_;  // since the last tick, by thread
  u64 last_tick_;
  std::atomic<u64> count_ = 0;
  std::jthread thread_;
};

}  // namespace tally::record
