// Turns a stream of calls, returns and switches into a profile's timeline, in bounded memory. It knows no CPU.
#pragma once

#include <vector>

#include "base/support/file.h"
#include "profile/model/timeline.h"

namespace tally::trace {

struct Limits {
  u64 max_bytes = ~u64{0};  // compressed; all tracks end together where it is reached
  u64 min_length = 0;       // a call that ran fewer instructions, callees included, is left to its caller
};

// Not safe for use by several threads at once.
class Recorder {
 public:
  explicit Recorder(Limits limits);

  // Takes the track's identity, and returns its index. A new track is running.
  u32 add_track(Track track);
  // For a name that is learned late.
  Track& track(u32 index) { return tracks_[index].identity; }

  // Frames are numbered by the caller. A clock that goes back is taken as standing still.
  inline void add(u32 track, Event event);
  // Says how far a track has got since its last event. Frames left open last until then.
  inline void advance(u32 track, u64 clock);

  // After the size limit, events are ignored.
  bool is_full() const { return full_; }

  // Sets the timeline so far, with `frames` as its frame table, and adds the trace_cut gaps. Recording may go on.
  void fill(Profile& profile, std::vector<Frame> frames) const;

 private:
  struct Waiting {
    Event event;
    u64 ran = 0;  // TrackState::ran when it happened
  };
  struct Chunk {
    u64 offset = 0;
    u64 size = 0;
  };
  struct TrackState {
    Track identity;
    u64 clock = 0;
    u64 ran = 0;  // the instructions that passed while the track was not suspended
    u64 depth = 0;
    bool suspended = false;
    std::vector<Waiting> waiting;  // from the first open frame that may yet turn out too short
    ChunkEncoder ready;
    std::vector<Chunk> chunks;
  };

  void filter(u32 track, Event event);
  void release_long_frames(u32 track);
  inline void keep(u32 track, Event event);
  void write_batch();
  std::vector<std::vector<u8>> unwritten_chunks(const TrackState& state) const;

  Limits limits_;
  u64 batch_size_;
  Descriptor file_;
  std::vector<TrackState> tracks_;
  std::vector<u32> ready_tracks_;
  u64 ready_events_ = 0;
  u64 written_bytes_ = 0;
  u64 short_calls_ = 0;
  bool full_ = false;
};

// These three run for every call of the program, so they must be inlined into the loop that reads the events.
void Recorder::advance(u32 track, u64 clock) {
  TrackState& state = tracks_[track];
  if (clock <= state.clock) return;
  if (!state.suspended) state.ran += clock - state.clock;
  state.clock = clock;
}

[[gnu::always_inline]] void Recorder::add(u32 track, Event event) {
  if (full_) return;
  advance(track, event.clock);
  TrackState& state = tracks_[track];
  event.clock = state.clock;
  if (event.kind == EventKind::enter) {
    state.depth++;
  } else if (event.kind == EventKind::leave) {
    if (state.depth == 0) return;
    state.depth--;
  } else {
    if (state.suspended == (event.kind == EventKind::suspend)) return;
    state.suspended = !state.suspended;
  }
  limits_.min_length == 0 ? keep(track, event) : filter(track, event);
}

[[gnu::always_inline]] void Recorder::keep(u32 track, Event event) {
  if (full_) return;
  ChunkEncoder& ready = tracks_[track].ready;
  if (ready.events() == 0) ready_tracks_.push_back(u32{track});
  ready.add(event.clock, event.frame, event.kind);
  if (++ready_events_ >= batch_size_) write_batch();
}

}  // namespace tally::trace
