#include "profile/model/timeline.h"

#include "base/support/bytes.h"
#include "base/support/compress.h"

namespace tally {
namespace {

constexpr std::string_view kWhat = "the timeline";

}  // namespace

std::vector<u8> ChunkEncoder::chunk() const { return compress(Bytes(bytes_).first(size_)); }

std::vector<u8> encode_chunk(std::span<const Event> events) {
  ChunkEncoder encoder;
  for (const Event& event : events) encoder.add(event.clock, event.frame, event.kind);
  return encoder.chunk();
}

void for_each_event(const Track& track, const std::function<void(const Event&)>& visit) {
  u64 latest = 0;
  for (const std::vector<u8>& chunk : track.chunks) {
    const std::vector<u8> bytes = decompress(chunk, kMaxChunkEvents * ChunkEncoder::kMaxEventSize, kWhat);
    u64 clock = 0;
    for (ByteReader in(bytes, kWhat); !in.at_end();) {
      const u64 head = in.uleb();
      clock += in.uleb();
      if (clock < latest || head >> 34 != 0) fail_damaged(kWhat);
      latest = clock;
      visit({clock, static_cast<u32>(head >> 2), static_cast<EventKind>(head & 3)});
    }
  }
}

}  // namespace tally
