#include "native/record/harvest.h"

#include <utility>

#include "base/support/error.h"
#include "native/record/hold.h"

namespace tally::record {
namespace {

// A program that scribbles on its counters must not cost the others theirs.
template <typename Read>
void read_if_sound(solve::Summation& summation, const Read& read) {
  try {
    read();
  } catch (const Error&) {
    summation.gaps().add(GapKind::unexplained, "a process overwrote its own counters, and its counts are lost");
  }
}

bool has_full_windows(const CounterFile& file) try {
  return std::ranges::any_of(solve::list_processes(file.source()), [&](u32 page) {
    const auto record = file.source().read<abi::ProcessRecord>(page * abi::kPageSize);
    return record.full_windows != record.taken_windows;
  });
} catch (const Error&) {
  return false;
}

}  // namespace

Harvest::Harvest(const RecordingSettings& settings, const solve::Measures& measures,
                 const cache::RewrittenFiles& rewritten, CounterFiles& files, Sampler* sampler)
    : files_(files),
      sampler_(sampler),
      summation_([&rewritten](const abi::CodeRecord& code) { return rewritten.graph_of(code.key); },
                 {settings.max_depth, settings.max_nodes}, measures) {
  if (!settings.trace) return;
  trace_.emplace(trace::Limits{settings.trace_limit(), settings.trace_min}, summation_, measures.settings.tick_factor);
}

void Harvest::add_file(const CounterFile& file, bool is_running, solve::Summation& summation) {
  read_if_sound(summation, [&] {
    const std::vector<solve::Sample> samples =
        sampler_ != nullptr ? sampler_->samples_of(file, !is_running) : std::vector<solve::Sample>();
    for (solve::ProcessPlace& place : file.processes()) {
      place.samples = samples;
      // The others in a shared file may have ended.
      const auto state = file.source().read<abi::ProcessRecord>(place.page * abi::kPageSize).state;
      summation.add_process(place, is_running && state <= abi::ProcessRecord::running);
    }
    summation.gaps().add(GapKind::unexplained, "a process had no room for its counters, and its counts are lost",
                         file.source().read<abi::FileHeader>(0).lost_processes);
  });
}

bool Harvest::read_timelines() {
  bool has_read = false;
  for (const auto& [serial, file] : files_.in_use()) {
    if (!trace_) break;
    read_if_sound(summation_, [&, &own = *file] { has_read |= trace_->read(own); });
  }
  return has_read;
}

void Harvest::wait() {
  if (work_.valid()) work_.get();
}

void Harvest::sum(const Files& ended, const Files& filled) {
  for (const std::shared_ptr<CounterFile>& file : filled) {
    read_if_sound(summation_, [&] {
      for (const solve::ProcessPlace& place : file->processes()) {
        for (const std::vector<abi::Extent>& window : summation_.add_full_windows(place))
          file->free_window(place.page, window);
      }
    });
  }
  for (const std::shared_ptr<CounterFile>& file : ended) {
    if (trace_) read_if_sound(summation_, [&] { trace_->finish(*file); });
    add_file(*file, false, summation_);
  }
}

void Harvest::sweep() {
  // Past this many, the processes must wait for the sums.
  constexpr size_t kMaxBacklog = 32;
  for (std::shared_ptr<CounterFile>& file : files_.take_ended()) ended_.push_back(std::move(file));
  if (work_.valid() && ended_.size() < kMaxBacklog &&
      work_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return;
  wait();
  Files filled;
  for (const auto& [serial, file] : files_.in_use()) {
    if (has_full_windows(*file)) filled.push_back(file);
  }
  // What the last process leaves is summed straight away, for the profile.
  if (files_.in_use().empty() || (ended_.empty() && filled.empty())) return;
  if (trace_) return sum(std::exchange(ended_, {}), filled);
  work_ = std::async(std::launch::async, [this, ended = std::exchange(ended_, {}), filled]() mutable {
    sum(std::exchange(ended, {}), std::exchange(filled, {}));
  });
}

void Harvest::set_exit(u64 process, int wait_status) {
  wait();
  summation_.set_exit(process, wait_status);
}

void Harvest::forget_runs_of_regions() {
  wait();
  summation_.forget_runs_of_regions();
}

solve::BuiltProfile Harvest::profile(const Programs& programs, Occasion occasion) {
  const bool is_last = occasion == Occasion::end;
  wait();
  for (std::shared_ptr<CounterFile>& file : files_.take_ended()) ended_.push_back(std::move(file));
  sum(std::exchange(ended_, {}), {});
  for (const auto& [serial, file] : files_.in_use()) {
    if (trace_)
      read_if_sound(summation_, [&, &own = *file] { is_last ? trace_->finish(own) : void(trace_->read(own)); });
  }
  solve::Summation summation = is_last ? std::move(summation_) : summation_;
  {
    const Hold hold(occasion == Occasion::step ? files_.list() : Files());
    for (const auto& [serial, file] : files_.in_use()) add_file(*file, true, summation);
  }
  summation.gaps().add(
      GapKind::still_running,
      is_last ? "it outlived the command; --wait-for-children waits for such" : "the profile was written by --interval",
      occasion != Occasion::step ? files_.in_use().size() : 0);
  without_allocator_ = summation.without_allocator();
  summation.gaps().add(programs.gaps());
  solve::BuiltProfile built =
      std::move(summation).finish(programs.left_out(), trace_ ? trace_->frames() : std::vector<Frame>(),
                                  sampler_ != nullptr ? sampler_->count() : 0);
  programs.add_other_paths(built.profile);
  if (trace_) trace_->fill(built.profile);
  return built;
}

}  // namespace tally::record
