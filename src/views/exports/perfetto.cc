// A Perfetto trace is a list of packets. Each track is described once, and each frame is a slice: a `begin` event
// that names it by an interned number, and an `end` event.
//
// A suspended track shows nothing: its slices end, and begin again when it resumes. A slice's length is then exactly
// what ran in it. Where many frames are open, that would cost their number at every switch, so they stay open, under
// a slice named "[suspended]".
//
// Perfetto drops a slice that begins below 512 others, but still obeys its end, which then closes the wrong slice. So
// a deeper stack shows its outer frames, one slice named "[folded]", and its innermost frame.
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <map>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/model/timeline.h"
#include "profile/names/distinct_names.h"
#include "views/exports/writers.h"

namespace tally::exports {
namespace {

using protozero::pbf_writer;

// Field numbers, from perfetto_trace.proto.
enum TraceField : u32 { kPacket = 1 };
enum PacketField : u32 { kTime = 8, kSequence = 10, kEvent = 11, kInterned = 12, kFlags = 13, kDescriptor = 60 };
enum DescriptorField : u32 { kUuid = 1, kThread = 4 };
enum ThreadField : u32 { kPid = 1, kTid = 2, kThreadName = 5 };
enum EventField : u32 { kType = 9, kNameId = 10, kTrack = 11 };
enum InternedField : u32 { kEventNames = 2 };
enum NameField : u32 { kId = 1, kName = 2 };

enum SliceEvent : u32 { kBegin = 1, kEnd = 2 };
enum SequenceFlag : u32 { kStateCleared = 1, kNeedsState = 2 };

constexpr size_t kMaxReopenedFrames = 64;
constexpr size_t kMaxOuterFrames = 508;  // leaves room for "[folded]", the innermost frame and "[suspended]"
constexpr u64 kSuspendedName = 1;
constexpr u64 kFoldedName = 2;
constexpr u64 kFirstFrameName = 3;
constexpr u64 kNanosecondsPerSecond = 1'000'000'000;
constexpr u64 kFirstMadeUpId = 1 << 22;  // above every Linux process and thread id

class PerfettoWriter {
 public:
  PerfettoWriter(const Timeline& timeline, OutputFile& out) : timeline_(timeline), out_(out) {}

  void write_names(const DistinctNames& names) {
    write_name(kSuspendedName, "[suspended]", kStateCleared);
    write_name(kFoldedName, "[folded]", kNeedsState);
    for (size_t i = 0; i < timeline_.frames.size(); i++) {
      write_name(kFirstFrameName + i, names[timeline_.frames[i]], kNeedsState);
    }
  }

  void write_track(const Track& track) {
    uuid_++;
    describe(track);
    clock_ = 0;
    suspended_ = false;
    for_each_event(track, [this](const Event& event) { replay(event); });
    open_.clear();
    show_state();
  }

 private:
  template <typename Fill>
  void packet(SequenceFlag flags, Fill fill) {
    buffer_.clear();
    {
      pbf_writer trace(buffer_);
      pbf_writer packet(trace, kPacket);
      packet.add_uint32(kSequence, 1);
      packet.add_uint32(kFlags, flags);
      fill(packet);
    }
    out_.write(buffer_);
  }

  void write_name(u64 id, const std::string& name, SequenceFlag flags) {
    packet(flags, [&](pbf_writer& packet) {
      pbf_writer interned(packet, kInterned);
      pbf_writer entry(interned, kEventNames);
      entry.add_uint64(kId, id);
      entry.add_string(kName, printable(name));
    });
  }

  // Perfetto joins tracks with the same thread id, and takes 0 for the kernel's.
  void describe(const Track& track) {
    const bool has_own_id =
        track.kind == ThreadKind::thread && track.id != 0 && track.id < kFirstMadeUpId && ++uses_of_id_[track.id] == 1;
    packet(kNeedsState, [&](pbf_writer& packet) {
      pbf_writer descriptor(packet, kDescriptor);
      descriptor.add_uint64(kUuid, uuid_);
      pbf_writer thread(descriptor, kThread);
      thread.add_int32(kPid, static_cast<i32>(track.process != 0 ? track.process : kFirstMadeUpId));
      thread.add_int32(kTid, static_cast<i32>(has_own_id ? track.id : kFirstMadeUpId + uuid_));
      thread.add_string(kThreadName, printable(track.name));
    });
  }

  void replay(const Event& event) {
    if (event.clock > clock_) show_state();
    clock_ = event.clock;
    if (event.kind == EventKind::enter) {
      if (event.frame >= timeline_.frames.size()) fail_damaged("the timeline");
      open_.push_back(event.frame);
    } else if (event.kind != EventKind::leave) {
      suspended_ = event.kind == EventKind::suspend;
    } else if (!open_.empty()) {
      open_.pop_back();
      unchanged_ = std::min(unchanged_, open_.size());
    }
  }

  // Slices change only once time is about to pass, so none is empty.
  void show_state() {
    const bool covers = suspended_ && open_.size() > kMaxReopenedFrames;
    const size_t depth = suspended_ && !covers ? 0 : open_.size();
    const size_t wanted = std::min(depth, kMaxOuterFrames + 2);
    const bool is_folded = depth > wanted;
    size_t kept = std::min(unchanged_, wanted);
    if (is_folded != (shown_depth_ > shown_)) {
      kept = std::min(kept, kMaxOuterFrames);
    } else if (is_folded && (depth != shown_depth_ || unchanged_ != depth)) {
      kept = std::min(kept, kMaxOuterFrames + 1);
    }
    if (std::exchange(covered_, covers)) end();
    for (; shown_ > kept; shown_--) end();
    for (; shown_ < wanted; shown_++) {
      const u32 frame = shown_ + 1 == wanted ? open_.back() : open_[shown_];
      begin(is_folded && shown_ == kMaxOuterFrames ? kFoldedName : kFirstFrameName + frame);
    }
    unchanged_ = shown_depth_ = depth;
    if (covers) begin(kSuspendedName);
  }

  void begin(u64 name) { slice_event(kBegin, name); }
  void end() { slice_event(kEnd, 0); }

  void slice_event(SliceEvent type, u64 name) {
    packet(kNeedsState, [&](pbf_writer& packet) {
      packet.add_uint64(kTime, nanoseconds(clock_));
      pbf_writer event(packet, kEvent);
      event.add_uint32(kType, type);
      event.add_uint64(kTrack, uuid_);
      if (type == kBegin) event.add_uint64(kNameId, name);
    });
  }

  u64 nanoseconds(u64 clock) const {
    const u64 rate = timeline_.instructions_per_second;
    return rate == 0 ? clock : static_cast<u64>(__uint128_t{clock} * kNanosecondsPerSecond / rate);
  }

  const Timeline& timeline_;
  OutputFile& out_;
  std::string buffer_;
  std::map<u64, u64> uses_of_id_;

  // The track being written.
  u64 uuid_ = 0;
  u64 clock_ = 0;
  std::vector<u32> open_;
  bool suspended_ = false;
  size_t shown_ = 0;        // slices of frames that are open
  size_t shown_depth_ = 0;  // the frames that those stand for
  size_t unchanged_ = 0;    // those frames that have not been left since
  bool covered_ = false;    // a "[suspended]" slice is open
};

}  // namespace

void write_perfetto(const Request& request) {
  const Profile& profile = request.profile;
  if (profile.timeline.tracks.empty()) {
    fail("the profile has no timeline; record it with `tally record --trace`, and leave out --region and --since");
  }
  PerfettoWriter writer(profile.timeline, *request.file);
  writer.write_names(DistinctNames(profile, DistinctNames::Among::stacks));
  for (const Track& track : profile.timeline.tracks) writer.write_track(track);
}

}  // namespace tally::exports
