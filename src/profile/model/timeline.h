// The events of a timeline, and their compressed form in Track::chunks.
#pragma once

#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "profile/model/profile.h"

namespace tally {

enum class EventKind : u8 {
  enter,    // a frame opens
  leave,    // the innermost frame closes
  suspend,  // the track stops running, for a signal, an interrupt or a switch; its frames stay open
  resume,
};

struct Event {
  u64 clock = 0;  // in instructions; it never goes back within a track
  u32 frame = 0;  // for `enter`: an index into Timeline::frames
  EventKind kind = EventKind::enter;

  bool operator==(const Event&) const = default;
};

constexpr size_t kMaxChunkEvents = 1 << 16;

// Each chunk stands alone, and holds at most kMaxChunkEvents. An event is two numbers: its kind with its frame above
// it, and the time since the event before.
class ChunkEncoder {
 public:
  static constexpr size_t kMaxEventSize = 15;

  // A recording spends most of its time here, so this checks for room only once.
  void add(u64 clock, u32 frame, EventKind kind) {
    if (bytes_.size() - size_ < kMaxEventSize) bytes_.resize(2 * size_ + kMaxEventSize);
    const u64 elapsed = clock - std::exchange(clock_, clock);
    events_++;
    u8* const start = bytes_.data();
    size_ = put(put(start + size_, u64{frame} << 2 | static_cast<u8>(kind)), elapsed) - start;
  }
  size_t events() const { return events_; }
  std::vector<u8> chunk() const;

 private:
  static u8* put(u8* at, u64 number) {
    for (; number >= 0x80; number >>= 7) *at++ = static_cast<u8>(number | 0x80);
    *at = static_cast<u8>(number);
    return at + 1;
  }

  std::vector<u8> bytes_;
  size_t size_ = 0;
  size_t events_ = 0;
  u64 clock_ = 0;
};

std::vector<u8> encode_chunk(std::span<const Event> events);

// Fails on a damaged chunk.
void for_each_event(const Track& track, const std::function<void(const Event&)>& visit);

}  // namespace tally
