// The events of a timeline, and their compressed form in Track::chunks.
#pragma once

#include <functional>
#include <span>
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

// Each chunk stands alone, and holds at most kMaxChunkEvents.
std::vector<u8> encode_chunk(std::span<const Event> events);

// Fails on a damaged chunk.
void for_each_event(const Track& track, const std::function<void(const Event&)>& visit);

}  // namespace tally
