#include "native/record/thread_clock.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <utility>

namespace tally::record {

constexpr u64 kBatchTime = 40'000'000;

void ThreadClock::add(const SamplePlace& place, u64 weight, u64 now) {
  if (weight == 0) return;
  if (batch_.empty()) batch_start_ = now;
  batch_.emplace_back(place, weight);
  weight_ += static_cast<double>(weight);
  streak_ += weighs_cpu_ ? 0 : 1;
}

void ThreadClock::share(double cpu, double wait, SampledTimes& totals) {
  for (const auto& [place, weight] : batch_) {
    SampledTime& total = totals[place];
    total.cpu += cpu * static_cast<double>(weight) / weight_;
    total.wait += wait * static_cast<double>(weight) / weight_;
  }
  shared_.cpu += cpu;
  shared_.wait += wait;
  if (!batch_.empty()) last_batch_ = std::exchange(batch_, {});
  weight_ = 0;
  streak_ = 0;
}

void ThreadClock::count_as_waits(u64 delay, SampledTimes& totals) {
  for (; streak_ > 0 && delay > batch_.back().second / 2; streak_--) {
    const auto [place, weight] = batch_.back();
    batch_.pop_back();
    delay -= std::min(delay, weight);
    weight_ -= static_cast<double>(weight);
    totals[place].wait += static_cast<double>(weight);
    shared_.wait += static_cast<double>(weight);
  }
}

// Both are the thread's totals outside system calls.
double ThreadClock::learn_share_of_cpu(double wall, double cpu) {
  const double unshared = std::max(wall - shared_.cpu - shared_.wait, 0.0);
  if (unshared > 0) share_of_cpu_ = std::clamp((cpu - shared_.cpu) / unshared, 0.0, 1.0);
  return unshared;
}

void ThreadClock::look(const abi::ThreadTimes& times, u64 now, SampledTimes& totals) {
  const bool is_outside = times.call_started == 0 && times.final_wall == 0;
  const bool is_due = is_outside && !batch_.empty() && now - batch_start_ >= kBatchTime;
  if (weighs_cpu_ ? !is_due : !is_outside && streak_ == 0) {
    statistics_ = {};
    return;
  }
  if (!statistics_) {
    statistics_ =
        Descriptor(open(fmt::format("/proc/{}/task/{}/schedstat", process_, thread_).c_str(), O_RDONLY | O_CLOEXEC));
  }
  char text[80] = {};
  u64 cpu = 0;
  u64 delay = 0;
  // The kernel may have been built without this file, and a process in a PID namespace has other numbers.
  if (pread(statistics_.get(), text, sizeof text - 1, 0) <= 0 || !(std::istringstream(text) >> cpu >> delay)) {
    if (is_due) share_by_weight(totals);
    if (!is_outside) streak_ = 0;
    return;
  }
  count_as_waits(delay - std::exchange(last_delay_, delay), totals);
  if (!is_outside) streak_ = 0;
  // A thread whose CPU time stands still may be in the middle of such a wait.
  if (std::exchange(last_cpu_, cpu) == cpu || !is_due || batch_.empty()) return;
  const double unshared = learn_share_of_cpu(static_cast<double>(static_cast<i64>(now - times.wall_offset)),
                                             static_cast<double>(static_cast<i64>(cpu - times.cpu_offset)));
  share(unshared * share_of_cpu_, unshared * (1 - share_of_cpu_), totals);
}

void ThreadClock::share_by_weight(SampledTimes& totals) {
  weighs_cpu_ ? share(weight_, 0, totals) : share(weight_ * share_of_cpu_, weight_ * (1 - share_of_cpu_), totals);
}

void ThreadClock::note_end(const abi::ThreadTimes& times, SampledTimes& totals) {
  if (times.final_cpu == 0) return;
  const double unshared =
      learn_share_of_cpu(static_cast<double>(times.final_wall), static_cast<double>(times.final_cpu));
  if (times.final_wall < kBatchTime) return;
  // What a long-lived thread has run since its last sample is most likely more of the same.
  for (const auto& [place, weight] : batch_.empty() ? std::exchange(last_batch_, {}) : decltype(batch_)())
    add(place, weight, 0);
  if (!batch_.empty()) share(unshared * share_of_cpu_, unshared * (1 - share_of_cpu_), totals);
}

}  // namespace tally::record
