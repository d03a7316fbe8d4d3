// Sums the counter files of a recording as its processes end, and gives their profile. A copy of it can take the
// processes that still run, for a snapshot.
#pragma once

#include <set>

#include "native/solve/profile_builder.h"
#include "native/solve/window_view.h"
#include "profile/model/fold.h"

namespace tally::solve {

// One abi::ProcessRecord, and what is known of it from outside.
struct ProcessPlace {
  const CounterSource& source;
  u32 page = 0;
  u64 order = 0;  // distinct, and counting up
  u64 id = 0;     // these two as the recorder sees them; 0 leaves the first to the record
  u64 parent = 0;
  std::string name;  // empty leaves it to the record
};

class Summation {
 public:
  Summation(GraphSource graphs, StackLimits limits) : graphs_(std::move(graphs)), limits_(limits) {}

  // Takes the windows that a running process has filled and left. Returns their extents, which are then free.
  std::vector<std::vector<abi::Extent>> add_full_windows(const ProcessPlace& place);
  // `is_running` if the process may be changing its counters meanwhile.
  void add_process(const ProcessPlace& place, bool is_running);
  // For a process whose parent is not counted.
  void set_exit(u64 process, const std::string& exit) { exits_[process] = exit; }

  ProcessModules identify(const CounterSource& source, const ProcessView& process);
  const Catalog& catalog() const { return catalog_; }
  Gaps& gaps() { return total_.gaps; }

  // `frames` are others that the profile will name.
  BuiltProfile finish(const LeftOutFiles& left_out, std::vector<Frame> frames = {}) &&;

 private:
  struct PartlyRead {
    Readings readings;
    std::set<u32> windows;
  };

  void read_window(const ProcessPlace& place, const ProcessView& process, const WindowView& window, bool is_running,
                   Readings& readings);
  void add_threads(std::vector<Thread> threads, const Process& row);
  void add_notes(const ProcessView& process, const ProcessModules& modules, u64 id, Readings& readings);
  void count_instructions(const Readings& readings);

  GraphSource graphs_;
  StackLimits limits_;
  Catalog catalog_;
  Readings total_;
  std::map<u64, PartlyRead> partly_read_;  // by order
  std::vector<Thread> threads_;
  u64 nodes_ = 0;

  std::vector<Process> processes_;
  std::vector<u32> own_ids_;                            // of each of those, as it sees itself
  std::map<std::pair<u64, u32>, u32> killing_signals_;  // by parent, and the child's own id
  std::map<u64, std::string> exits_;
  // A module's first user gets what the others leave of its instructions, and so needs no solving of its own.
  struct Share {
    size_t first_user;
    u64 of_others = 0;
  };
  std::map<ModuleId, Share> shares_;
};

}  // namespace tally::solve
