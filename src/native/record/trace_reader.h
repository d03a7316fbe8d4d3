// Empties the threads' rings of trace events into a timeline.
#pragma once

#include <map>

#include "native/abi/call_tree.h"
#include "native/record/counter_files.h"
#include "profile/recording/trace_recorder.h"

namespace tally::record {

class TraceReader {
 public:
  // With a `tick_factor`, as in abi::Settings, events are stamped by the time-stamp counter and not by instructions.
  TraceReader(trace::Limits limits, solve::Summation& summation, u64 tick_factor)
      : recorder_(limits), summation_(summation), tick_factor_(tick_factor) {}

  // Returns whether there was anything to read.
  bool read(const CounterFile& file);
  // Its processes have ended, or the recording has.
  void finish(const CounterFile& file);

  const std::vector<Frame>& frames() const { return frames_; }
  // Names the tracks after the profile's threads.
  void fill(Profile& profile);

 private:
  // A node of a window's tree, as the timeline shows it. Nodes are named by their indexes here.
  struct Place {
    u32 parent = 0;
    u32 base = 0;  // the root, or the signal's node, that its stack starts from
    u32 depth = 0;
    u32 frame = 0;  // the timeline's number for it
    bool is_stub = false;
  };
  // The frames of one track: a thread's own, a fiber's, or those of a signal handler on top of either.
  struct Lane {
    u32 track = 0;
    u32 node = kNoNode;
  };
  struct Ring {
    std::unique_ptr<SharedPages> header;
    std::vector<Place> places;
    u64 window_clock = 0;
    u64 clock = 0;  // since the thread started
    u32 tid = 0;
    std::optional<u32> next_tid;  // these two take effect with the next event that has a clock
    std::optional<u32> next_context;
    std::map<u32, std::vector<Lane>> contexts;
    std::vector<Lane>* lanes = nullptr;  // of the context that runs
    std::vector<u32> handler_tracks;     // those that no handler is on now
    u32 handler_track_count = 0;
  };
  struct Process {
    u64 id = 0;
    std::optional<solve::ProcessView> view;
    solve::ProcessModules modules;
    std::map<u32, u64> clocks_at_start;  // by thread, which has a ring for each of its regions
    std::map<u32, Ring> rings;           // by window
  };

  void refresh(const solve::ProcessPlace& place, Process& process);
  bool drain(const CounterFile& file, const solve::ProcessPlace& place, Process& process, u32 window, Ring& ring);
  void learn_nodes(const solve::WindowView& window, const Process& process, u32 count, Ring& ring);
  void apply_all(const solve::WindowView& window, Process& process, Ring& ring, u32 nodes,
                 std::span<const abi::TraceEvent> events);
  void apply(Process& process, Ring& ring, abi::TraceEvent event);
  size_t apply_plain_events(Ring& ring, std::span<const abi::TraceEvent> events);
  void move_clock(Ring& ring, u64 window_clock);
  void advance(Ring& ring, u64 window_clock);
  void switch_to(const Process& process, Ring& ring, u32 context);
  Lane& lane_for(const Process& process, Ring& ring, u32 node);
  void move_to(const Ring& ring, Lane& lane, u32 node);
  void move_far(const Ring& ring, u32 track, u32 from, u32 to);

  trace::Recorder recorder_;
  solve::Summation& summation_;
  u64 tick_factor_;
  u64 first_tick_ = __builtin_ia32_rdtsc();
  u64 latest_tick_ = 0;               // no event that is being read is later
  std::map<u64, Process> processes_;  // by order
  std::vector<Frame> frames_;
  std::map<Frame, u32> frame_numbers_;
  std::vector<u32> path_;
  std::vector<abi::TraceEvent> events_;
  u32 tracks_ = 0;
};

}  // namespace tally::record
