// Empties the threads' trace rings into a timeline.
#pragma once

#include <map>

#include "native/record/shared_region.h"
#include "native/solve/collector.h"
#include "profile/recording/trace_recorder.h"

namespace tally::record {

class TraceReader {
 public:
  TraceReader(trace::Limits limits, solve::Collector& collector) : recorder_(limits), collector_(collector) {}

  // Returns whether there was anything to read.
  bool read(SharedRegion& region);
  // The process has ended, or the recording has.
  void finish(SharedRegion& region, u32 ledger);

  const std::vector<Frame>& frames() const { return frames_; }
  // Names the tracks after the profile's threads.
  void fill(Profile& profile);

 private:
  // The frames of one track: a thread's own, a fiber's, or those of a signal handler on top of either.
  struct Lane {
    u32 track = 0;
    u32 base = 0;  // the depth in the thread's shadow stack at which its frames start
    std::vector<u32> frames;
    u64 credit = 0;  // instructions that it has been given in advance
  };
  struct Ring {
    u32 tid = 0;
    u64 clock = 0;
    u32 context = 0;
    std::map<u32, std::vector<Lane>> contexts;
    std::vector<u32> handler_tracks;  // those that no handler is on now
    u32 handler_track_count = 0;
  };
  struct Process {
    u32 pid = 0;
    solve::ProcessModules modules;
    std::map<u32, Ring> rings;  // by arena
    std::vector<std::pair<u32, u32>> known_frames;
  };

  bool drain(SharedRegion& region, u32 ledger);
  void apply(Process& process, Ring& ring, const abi::TraceEvent& event);
  void switch_to(const Process& process, Ring& ring, u32 context);
  Lane& lane_for(const Process& process, Ring& ring, const abi::TraceEvent& event);
  void reshape(Process& process, const Ring& ring, Lane& lane, size_t depth, u32 frame);
  u32 timeline_frame(Process& process, u32 id);

  trace::Recorder recorder_;
  solve::Collector& collector_;
  std::map<u32, Process> processes_;  // by ledger
  std::vector<Frame> frames_;
  std::map<Frame, u32> frame_numbers_;
  u32 tracks_ = 0;
};

}  // namespace tally::record
