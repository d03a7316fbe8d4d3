#include "native/record/sampler.h"

#include <random>

#include "base/support/error.h"

namespace tally::record {

Sampler::Sampler(const cache::RewrittenFiles& rewritten, ClockEvents& events, const solve::Measures& measures)
    : rewritten_(rewritten),
      events_(events),
      measures_(measures),
      last_tick_(abi::nanoseconds_now(measures.settings.tick_factor)),
      thread_([this](const std::stop_token& stop) {
        // At uneven moments, so that no rhythm of the program's is always met at the same point.
        std::minstd_rand random(std::random_device{}());
        std::uniform_int_distribution microseconds(500, 1500);
        while (!stop.stop_requested()) {
          std::this_thread::sleep_for(std::chrono::microseconds(microseconds(random)));
          const std::scoped_lock lock(mutex_);
          tick();
        }
      }) {}

void Sampler::watch(const std::shared_ptr<CounterFile>& file) {
  const std::scoped_lock lock(mutex_);
  files_.try_emplace(file->serial(), file, file->map_page(0));
}

void Sampler::refresh(File& file) {
  const CounterFile& counters = *file.file;
  const u32 last_page = file.header->at<abi::FileHeader>().last_process;
  if (std::exchange(file.last_page, last_page) != last_page) {
    for (const u32 page : solve::list_processes(counters.source())) {
      if (file.processes.contains(page)) continue;
      std::unique_ptr<SharedPages> record = counters.map_page(page * abi::kPageSize);
      const auto id =
          static_cast<pid_t>(file.processes.empty() ? counters.owner.id : record->at<abi::ProcessRecord>().pid);
      file.processes.try_emplace(page, std::move(record), AddressMap(rewritten_, id, counters.owner.program->file.path),
                                 id);
    }
  }
  for (auto& [page, process] : file.processes) {
    const auto& record = process.record->at<abi::ProcessRecord>();
    if (record.extents.size == process.extents_size && record.code.size == process.code_size) continue;
    const solve::ProcessView view(counters.source(), page);
    process.extents_size = view.record.extents.size;
    process.code_size = view.record.code.size;
    process.addresses.set_code(view.code);
    for (const auto& [number, extents] : view.windows) {
      if (process.windows.contains(number)) continue;
      process.windows[number] = counters.map_page(solve::WindowView(counters.source(), extents).file_offset(0));
    }
  }
}

void Sampler::sample(Process& process, ThreadClock& clock, SamplePlace place, const abi::Window& header, u64 now,
                     u64 weight) {
  const auto seen = addresses_.find(header.tid);
  for (const u64 address : seen != addresses_.end() ? std::span(seen->second) : std::span<u64>()) {
    clock.last_address = address;
    if (!measures_.samples_addresses) continue;
    place.location = process.addresses.locate(address);
    if (place.location.kind == abi::CodeRecord::unknown) continue;
    clock.add(place, ClockEvents::kPeriod, now);
    count_++;
  }
  const abi::ThreadTimes times = header.times;
  if (times.wall_offset != 0) clock.look(times, now, process.times);
  if (times.call_started != 0 || times.final_wall != 0 || times.wall_offset == 0 || measures_.samples_addresses) return;
  place.location =
      clock.last_address != 0 && header.syscall == 0 ? process.addresses.locate(clock.last_address) : Location();
  if (place.location.kind == abi::CodeRecord::counted) place.location = {};
  clock.add(place, weight, now);
  count_++;
}

void Sampler::look_at(Process& process, u64 now, u64 weight) {
  auto& record = process.record->at<abi::ProcessRecord>();
  const bool is_running = record.state == abi::ProcessRecord::running;
  if (is_running) record.last_seen = now;
  for (const auto& [number, page] : process.windows) {
    const auto& header = page->at<abi::Window>(TALLY_WINDOW_HEADER);
    if (header.magic != abi::Window::kMagic || header.syscall == abi::kNotRunning) continue;
    const bool has_ended = header.times.final_wall != 0 || !is_running;
    if (has_ended && !process.threads.contains(header.tid)) continue;
    ThreadClock& clock =
        process.threads.try_emplace(header.tid, process.id, header.tid, measures_.samples_addresses).first->second;
    sample(process, clock, {number, header.node}, header, now, has_ended ? 0 : weight);
    if (has_ended) clock.note_end(header.times, process.times);
    clock.last_tick = has_ended ? 0 : now;
  }
  // A thread between two windows is missed for a moment, and one that waits for the recorder for longer.
  constexpr u64 kGone = 10'000'000'000;
  const auto is_gone = [&](const auto& row) { return now - row.second.last_tick >= kGone; };
  for (auto& row : process.threads) {
    if (is_gone(row)) row.second.share_by_weight(process.times);
  }
  std::erase_if(process.threads, is_gone);
}

void Sampler::tick() {
  addresses_.clear();
  events_.drain([&](u32 thread, u64 address) { addresses_[thread].push_back(address); });
  const u64 now = abi::nanoseconds_now(measures_.settings.tick_factor);
  const u64 weight = now - std::exchange(last_tick_, now);
  for (auto& [serial, file] : files_) {
    try {
      refresh(file);
    } catch (const Error&) {
      // The process is in the middle of a change, or has scribbled on its file, which its profile will say.
      continue;
    }
    for (auto& [page, process] : file.processes) look_at(process, now, weight);
  }
}

std::vector<solve::Sample> Sampler::samples_of(const CounterFile& file, bool is_last) {
  const std::scoped_lock lock(mutex_);
  std::vector<solve::Sample> samples;
  const auto found = files_.find(file.serial());
  if (found == files_.end()) return samples;
  addresses_.clear();
  for (auto& [page, process] : found->second.processes) {
    if (is_last) look_at(process, last_tick_, 0);
    for (auto& [id, clock] : process.threads) clock.share_by_weight(process.times);
    const auto is_generated = [](const auto& row) { return row.first.location.kind == abi::CodeRecord::generated; };
    if (std::ranges::any_of(process.times, is_generated)) process.addresses.read_generated_names();
    for (const auto& [place, time] : process.times) {
      const Location& location = place.location;
      samples.push_back({page, place.window, place.node, location.kind, location.code, location.address,
                         process.addresses.name_of(location), static_cast<u64>(time.cpu), static_cast<u64>(time.wait)});
    }
  }
  if (is_last) files_.erase(found);
  return samples;
}

}  // namespace tally::record
