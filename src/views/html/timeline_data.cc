// A trace can have a billion events, so each track keeps only its longest slices. A caller is never shorter than its
// callee, so what is kept is still a tree.
#include "views/html/timeline_data.h"

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

#include "base/support/bytes.h"
#include "base/support/greatest_first.h"
#include "profile/model/enum_names.h"
#include "profile/model/metrics.h"
#include "profile/model/timeline.h"
#include "views/html/limits.h"

namespace tally::html {
namespace {

// One call, or with no frame, a stretch in which the track did not run.
struct Slice {
  u64 start = 0;
  u64 length = 0;
  u64 paused = 0;  // the part of `length` in which the track did not run
  u32 depth = 0;
  u32 frame = 0;
};

class LongestSlices {
 public:
  explicit LongestSlices(size_t limit) : limit_(limit) {}

  void add(const Slice& slice) {
    if (slice.length == 0) return;
    if (slice.length < cut_ || slice.depth >= kMaxTimelineDepth) {
      left_out_++;
      return;
    }
    slices_.push_back(slice);
    if (slices_.size() >= 2 * limit_) trim();
  }

  // By depth, then by time.
  const std::vector<Slice>& finish() {
    trim();
    std::ranges::sort(slices_, {}, [](const Slice& slice) { return std::pair(slice.depth, slice.start); });
    return slices_;
  }

  u64 left_out() const { return left_out_; }

 private:
  void trim() {
    if (slices_.size() <= limit_) return;
    std::ranges::nth_element(slices_, slices_.begin() + static_cast<i64>(limit_), {},
                             [](const Slice& slice) { return std::tuple(~slice.length, slice.depth, slice.start); });
    cut_ = slices_[limit_].length;
    left_out_ += slices_.size() - limit_;
    slices_.resize(limit_);
  }

  size_t limit_;
  std::vector<Slice> slices_;
  u64 cut_ = 0;
  u64 left_out_ = 0;
};

class TrackReader {
 public:
  TrackReader(const FunctionList& functions, size_t limit)
      : functions_(functions), frames_(functions.profile().timeline.frames), calls_(limit), pauses_(limit) {}

  Json read(const Track& track) {
    for_each_event(track, [this](const Event& event) { replay(event); });
    replay({.clock = clock_, .kind = EventKind::resume});
    while (!open_.empty()) leave();
    Json calls = array_of(calls_.finish(), [&](const Slice& slice) {
      const u32 function = functions_.index_of(frames_[slice.frame]);
      return Json::array({function == FunctionList::kAbsent ? Json() : Json(function), slice.depth, slice.start,
                          slice.length, slice.paused});
    });
    Json pauses =
        array_of(pauses_.finish(), [](const Slice& slice) { return Json::array({slice.start, slice.length}); });
    return Json::object({{"process", track.process},
                         {"thread", track.id},
                         {"kind", word_for(track.kind)},
                         {"name", track.name},
                         {"end", clock_},
                         {"calls", std::move(calls)},
                         {"pauses", std::move(pauses)},
                         {"leftOut", calls_.left_out() + pauses_.left_out()}});
  }

 private:
  void replay(const Event& event) {
    if (is_paused_) paused_ += event.clock - clock_;
    clock_ = event.clock;
    if (event.kind == EventKind::enter) {
      if (event.frame >= frames_.size()) fail_damaged("the timeline");
      open_.push_back({.start = clock_, .paused = paused_, .frame = event.frame});
    } else if (event.kind == EventKind::leave) {
      if (!open_.empty()) leave();
    } else if (is_paused_ != (event.kind == EventKind::suspend)) {
      is_paused_ = !is_paused_;
      if (!is_paused_ && !open_.empty()) pauses_.add({.start = last_switch_, .length = clock_ - last_switch_});
      last_switch_ = clock_;
    }
  }

  void leave() {
    const Slice entry = open_.back();
    open_.pop_back();
    calls_.add(
        {entry.start, clock_ - entry.start, paused_ - entry.paused, static_cast<u32>(open_.size()), entry.frame});
  }

  const FunctionList& functions_;
  const std::vector<Frame>& frames_;
  LongestSlices calls_;
  LongestSlices pauses_;
  std::vector<Slice> open_;  // `paused` is the track's total when the call began
  u64 clock_ = 0;
  u64 paused_ = 0;
  u64 last_switch_ = 0;
  bool is_paused_ = false;
};

size_t bytes_in(const Track& track) {
  size_t bytes = 0;
  for (const std::vector<u8>& chunk : track.chunks) bytes += chunk.size();
  return bytes;
}

}  // namespace

Json timeline_data(const FunctionList& functions) {
  const Timeline& timeline = functions.profile().timeline;
  std::vector<const Track*> tracks;
  tracks.reserve(timeline.tracks.size());
  for (const Track& track : timeline.tracks) tracks.push_back(&track);
  sort_greatest_first(tracks, [](const Track* track) { return bytes_in(*track); });
  tracks.resize(std::min(tracks.size(), kMaxTracks));

  // The smallest track goes first, so that the others get the room that it does not need.
  std::vector<Json> data(timeline.tracks.size());
  size_t room = kMaxTimelineSlices;
  for (size_t left = tracks.size(); left > 0; left--) {
    const Track* track = tracks[left - 1];
    const Json& read = data[track - timeline.tracks.data()] = TrackReader(functions, room / left).read(*track);
    room -= read["calls"].size();
  }
  std::erase_if(data, [](const Json& track) { return track.is_null(); });
  return Json::object({{"tracks", std::move(data)},
                       {"tracksLeftOut", timeline.tracks.size() - tracks.size()},
                       {"isRealTime", std::ranges::count(functions.profile().metrics, kCpuTime, &Metric::name) > 0},
                       {"instructionsPerSecond", timeline.instructions_per_second}});
}

}  // namespace tally::html
