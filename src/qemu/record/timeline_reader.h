// Takes the events of `--trace` from the guest's processes, as they come.
#pragma once

#include <map>
#include <vector>

#include "profile/recording/trace_recorder.h"
#include "qemu/record/process_watcher.h"
#include "qemu/record/snapshot.h"

namespace tally::guest {

class TimelineReader {
 public:
  explicit TimelineReader(trace::Limits limits) : recorder_(limits) {}

  // Returns whether events are coming fast.
  bool read(GuestProcess& process);
  // Brings the process's tracks up to the snapshot, and names them after its threads, which are by context.
  void catch_up(GuestProcess& process, const Snapshot& snapshot, const std::vector<Thread>& threads);
  void fill(Profile& profile) const;

 private:
  // From the plugin's numbers to the timeline's.
  struct Numbering {
    std::vector<u32> frames;
    std::vector<u32> tracks;
  };

  u32 track_of(Numbering& numbering, u32 track);

  trace::Recorder recorder_;
  std::map<const GuestProcess*, Numbering> numberings_;
  std::map<Frame, u32> frame_numbers_;
};

}  // namespace tally::guest
