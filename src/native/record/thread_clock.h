// Shares one thread's time outside system calls among its samples.
//
// The kernel says how much CPU time a thread has had, but only as of its last tick. So samples are collected in batches
// that are long beside a tick. A batch shares the time that has passed outside system calls since the one before: as
// CPU time as far as the kernel's figure has grown, and the rest as waiting, for a CPU or for a page.
#pragma once

#include "native/record/address_map.h"

namespace tally::record {

struct SamplePlace {
  u32 window = 0;
  u32 node = 0;
  Location location;

  auto operator<=>(const SamplePlace&) const = default;
};

struct SampledTime {
  double cpu = 0;
  double wait = 0;
};

using SampledTimes = std::map<SamplePlace, SampledTime>;

class ThreadClock {
 public:
  // With `weighs_cpu` the samples come only while the thread runs, and their weights are CPU time.
  ThreadClock(pid_t process, u32 thread, bool weighs_cpu)
      : process_(process), thread_(thread), weighs_cpu_(weighs_cpu) {}

  void add(const SamplePlace& place, u64 weight, u64 now);

  // At each tick, before its samples are added.
  void look(const abi::ThreadTimes& times, u64 now, SampledTimes& totals);

  // A batch that is cut short gets the weights of its samples, which is right on average however short the thread's
  // life.
  void share_by_weight(SampledTimes& totals);
  void note_end(const abi::ThreadTimes& times, SampledTimes& totals);

  u64 last_tick = 0;     // at which the thread was seen
  u64 last_address = 0;  // at which it was seen to run

 private:
  void share(double cpu, double wait, SampledTimes& totals);
  void count_as_waits(u64 delay, SampledTimes& totals);
  // Returns the time that is not yet shared.
  double learn_share_of_cpu(double wall, double cpu);

  pid_t process_;
  u32 thread_;
  bool weighs_cpu_;
  std::vector<std::pair<SamplePlace, u64>> batch_;
  std::vector<std::pair<SamplePlace, u64>> last_batch_;
  size_t streak_ = 0;  // of the last samples, with no system call seen between them
  Descriptor statistics_;
  u64 last_cpu_ = 0;  // these two as the kernel gave them
  u64 last_delay_ = 0;
  double weight_ = 0;
  u64 batch_start_ = 0;
  SampledTime shared_;
  double share_of_cpu_ = 1;
};

}  // namespace tally::record
