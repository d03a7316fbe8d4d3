// A Perfetto trace is a list of packets. Each track is described once, and each frame is a slice: a `begin` event
// that names it by an interned number, and an `end` event.
//
// A suspended track shows nothing: its slices end, and begin again when it resumes. A slice's length is then exactly
// what ran in it. Where many frames are open, that would cost their number at every switch, so they stay open, under
// a slice named "[suspended]".
#include "trace/perfetto.h"

#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <map>

#include "profile/timeline.h"
#include "support/error.h"
#include "support/text.h"

namespace tally {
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
constexpr u64 kSuspendedName = 1;
constexpr u64 kFirstFrameName = 2;
constexpr u64 kNanosecondsPerSecond = 1'000'000'000;
constexpr u64 kFirstMadeUpId = 1 << 22;  // above every Linux process and thread id

class PerfettoWriter {
 public:
  PerfettoWriter(const Timeline& timeline, OutputFile& out) : timeline_(timeline), out_(out) {}

  void write_names(const std::function<std::string(Frame)>& name_of) {
    write_name(kSuspendedName, "[suspended]", kStateCleared);
    for (size_t i = 0; i < timeline_.frames.size(); i++) {
      write_name(kFirstFrameName + i, name_of(timeline_.frames[i]), kNeedsState);
    }
  }

  void write_track(const Track& track) {
    uuid_++;
    describe(track);
    suspended_ = false;
    for_each_event(track, [this](const Event& event) { replay(event); });
    if (suspended_) {
      if (covered_) end();
    } else {
      shown_ = open_.size();
    }
    for (; shown_ > 0; shown_--) end();
    open_.clear();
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
    time_ = nanoseconds(event.clock);
    switch (event.kind) {
      case EventKind::enter:
        if (event.frame >= timeline_.frames.size()) fail_damaged("the timeline");
        open_.push_back(event.frame);
        if (!suspended_) begin(kFirstFrameName + event.frame);
        break;
      case EventKind::leave: leave(); break;
      case EventKind::suspend: suspend(); break;
      case EventKind::resume: resume(); break;
    }
  }

  void leave() {
    if (open_.empty()) return;
    open_.pop_back();
    if (!suspended_) return end();
    if (shown_ <= open_.size()) return;
    end();
    end();
    shown_--;
    begin(kSuspendedName);
  }

  void suspend() {
    if (std::exchange(suspended_, true)) return;
    covered_ = open_.size() > kMaxReopenedFrames;
    shown_ = covered_ ? open_.size() : 0;
    if (covered_) return begin(kSuspendedName);
    for (size_t i = 0; i < open_.size(); i++) end();
  }

  void resume() {
    if (!std::exchange(suspended_, false)) return;
    if (covered_) end();
    for (size_t i = shown_; i < open_.size(); i++) begin(kFirstFrameName + open_[i]);
  }

  void begin(u64 name) { slice_event(kBegin, name); }
  void end() { slice_event(kEnd, 0); }

  void slice_event(SliceEvent type, u64 name) {
    packet(kNeedsState, [&](pbf_writer& packet) {
      packet.add_uint64(kTime, time_);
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
  u64 time_ = 0;
  std::vector<u32> open_;
  bool suspended_ = false;
  bool covered_ = false;  // while suspended: a "[suspended]" slice is open
  size_t shown_ = 0;      // while suspended: the frames whose slices are open
};

}  // namespace

void write_perfetto(const Profile& profile, const std::function<std::string(Frame)>& name_of, OutputFile& out) {
  if (profile.timeline.tracks.empty()) fail("the profile has no timeline; record it with `tally record --trace`");
  PerfettoWriter writer(profile.timeline, out);
  writer.write_names(name_of);
  for (const Track& track : profile.timeline.tracks) writer.write_track(track);
}

}  // namespace tally
