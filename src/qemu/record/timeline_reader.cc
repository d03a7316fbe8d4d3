#include "qemu/record/timeline_reader.h"

#include <fmt/format.h>

namespace tally::guest {

bool TimelineReader::read(GuestProcess& process) {
  Numbering& numbering = numberings_[&process];
  EventRing& ring = process.counters().ring;
  const u64 start = ring.read;
  const u64 end = ring.written;
  for (u64 i = start; i < end && !recorder_.is_full(); i++) {
    auto [track, event] = ring.events[i % EventRing::kSize];
    while (numbering.frames.size() <= event.frame) {
      const Frame frame = process.frame_of(static_cast<u32>(numbering.frames.size()));
      numbering.frames.push_back(frame_numbers_.try_emplace(frame, frame_numbers_.size()).first->second);
    }
    if (event.kind == EventKind::enter) event.frame = numbering.frames[event.frame];
    recorder_.add(track_of(numbering, track), event);
  }
  ring.read = end;
  if (recorder_.is_full()) process.status().events_unwanted = true;
  return end - start > EventRing::kSize / 8;
}

u32 TimelineReader::track_of(Numbering& numbering, u32 track) {
  if (numbering.tracks.size() <= track) numbering.tracks.resize(track + 1, kNone);
  if (numbering.tracks[track] == kNone) numbering.tracks[track] = recorder_.add_track({});
  return numbering.tracks[track];
}

void TimelineReader::catch_up(GuestProcess& process, const Snapshot& snapshot, const std::vector<Thread>& threads) {
  Numbering& numbering = numberings_[&process];
  for (const Snapshot::Cpu& cpu : snapshot.cpus) {
    if (cpu.track != kNone) recorder_.advance(track_of(numbering, cpu.track), cpu.time);
  }
  for (size_t i = 0; i < numbering.tracks.size(); i++) {
    const TrackRow& row = process.counters().tracks.rows[i];
    if (numbering.tracks[i] == kNone || row.context >= threads.size()) continue;
    const Thread& thread = threads[row.context];
    const std::string name = row.ordinal > 0 ? fmt::format("{} ({})", thread.name, row.ordinal + 1) : thread.name;
    recorder_.track(numbering.tracks[i]) = {thread.process, thread.id, thread.kind, name};
  }
}

void TimelineReader::fill(Profile& profile) const {
  std::vector<Frame> frames(frame_numbers_.size());
  for (const auto& [frame, number] : frame_numbers_) frames[number] = frame;
  recorder_.fill(profile, std::move(frames));
}

}  // namespace tally::guest
