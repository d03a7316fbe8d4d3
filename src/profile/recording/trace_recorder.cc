#include "profile/recording/trace_recorder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/support/error.h"
#include "base/support/temporary.h"
#include "base/support/text.h"

namespace tally::trace {
namespace {

constexpr u64 kMinBatch = 16;
constexpr u64 kBytesPerBatchedEvent = 32;  // keeps a batch small beside the size limit, so that most of it is used

void write_at(const Descriptor& file, Bytes bytes, u64 offset) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0) fail_with_errno("cannot write the timeline to " + temporary_root());
    bytes = bytes.subspan(written);
    offset += written;
  }
}

std::vector<u8> read_at(const Descriptor& file, u64 offset, u64 size) {
  std::vector<u8> bytes(size);
  if (pread(file.get(), bytes.data(), size, static_cast<off_t>(offset)) != static_cast<ssize_t>(size)) {
    fail_with_errno("cannot read the timeline back from " + temporary_root());
  }
  return bytes;
}

}  // namespace

Recorder::Recorder(Limits limits)
    : limits_(limits),
      batch_size_(std::clamp<u64>(limits.max_bytes / kBytesPerBatchedEvent, kMinBatch, kMaxChunkEvents)),
      file_(unnamed_temporary_file()) {}

u32 Recorder::add_track(Track track) {
  tracks_.push_back({std::move(track)});
  return static_cast<u32>(tracks_.size() - 1);
}

void Recorder::filter(u32 track, Event event) {
  TrackState& state = tracks_[track];
  if (event.kind != EventKind::enter) release_long_frames(track);
  if (event.kind != EventKind::enter && state.waiting.empty()) return keep(track, event);
  if (event.kind != EventKind::leave) return state.waiting.push_back({event, state.ran});

  // Whatever still waits starts with an `enter`, and the last of those is the frame that now closes.
  auto opening = state.waiting.end() - 1;
  while (opening->event.kind != EventKind::enter) --opening;
  state.waiting.erase(opening);
  short_calls_++;
  release_long_frames(track);
}

void Recorder::release_long_frames(u32 track) {
  TrackState& state = tracks_[track];
  auto next = state.waiting.begin();
  for (; next != state.waiting.end(); ++next) {
    if (next->event.kind == EventKind::enter && state.ran - next->ran < limits_.min_length) break;
    keep(track, next->event);
  }
  state.waiting.erase(state.waiting.begin(), next);
}

// All tracks are written together or not at all, so that a cut timeline ends at one moment.
void Recorder::write_batch() {
  ByteWriter batch;
  std::vector<Chunk> chunks;
  for (const u32 track : ready_tracks_) {
    const std::vector<u8> chunk = std::exchange(tracks_[track].ready, {}).chunk();
    chunks.push_back({written_bytes_ + batch.size(), chunk.size()});
    batch.append(chunk);
  }
  full_ = batch.size() > limits_.max_bytes - written_bytes_;
  if (!full_) {
    write_at(file_, batch.bytes(), written_bytes_);
    written_bytes_ += batch.size();
    for (size_t i = 0; i < chunks.size(); i++) tracks_[ready_tracks_[i]].chunks.push_back(chunks[i]);
  }
  ready_tracks_.clear();
  ready_events_ = 0;
}

// Frames that are still open are kept whatever their length, since they show where the track is.
std::vector<std::vector<u8>> Recorder::unwritten_chunks(const TrackState& state) const {
  if (full_) return {};
  std::vector<std::vector<u8>> chunks;
  ChunkEncoder encoder = state.ready;
  const auto add = [&](const Event& event) {
    if (encoder.events() == kMaxChunkEvents) chunks.push_back(std::exchange(encoder, {}).chunk());
    encoder.add(event.clock, event.frame, event.kind);
  };
  for (const Waiting& waiting : state.waiting) add(waiting.event);
  if (!state.suspended && state.depth > 0) add({state.clock, 0, EventKind::suspend});
  if (encoder.events() != 0) chunks.push_back(encoder.chunk());
  return chunks;
}

void Recorder::fill(Profile& profile, std::vector<Frame> frames) const {
  profile.timeline.frames = std::move(frames);
  profile.timeline.tracks.clear();
  for (const TrackState& state : tracks_) {
    Track track = state.identity;
    for (const Chunk& chunk : state.chunks) track.chunks.push_back(read_at(file_, chunk.offset, chunk.size));
    for (std::vector<u8>& chunk : unwritten_chunks(state)) track.chunks.push_back(std::move(chunk));
    if (!track.chunks.empty()) profile.timeline.tracks.push_back(std::move(track));
  }
  if (full_) {
    const std::string detail =
        fmt::format("it ends early, at {}; raise --trace-limit or --trace-min", human_size(limits_.max_bytes));
    profile.gaps.push_back({.kind = GapKind::trace_cut, .detail = detail, .count = 1});
  }
  if (short_calls_ > 0) {
    const std::string detail = fmt::format("calls shorter than {} instructions are left out", limits_.min_length);
    profile.gaps.push_back({.kind = GapKind::trace_cut, .detail = detail, .count = short_calls_});
  }
}

}  // namespace tally::trace
