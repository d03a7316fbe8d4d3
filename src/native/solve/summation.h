// Sums the counter files of a recording as its processes end, and gives their profile. A copy of it can take the
// processes that still run, for a snapshot.
#pragma once

#include <set>

#include "native/solve/metric_reader.h"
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
  std::string name;                 // empty leaves it to the record
  std::span<const Sample> samples;  // of any process in the file
};

// The windows that count, for the stand-in for valgrind.
struct WindowChoice {
  bool is_toggled = false;
  u32 thread_number = 0;  // 0 for all
};

class Summation {
 public:
  Summation(GraphSource graphs, StackLimits limits, const Measures& measures = {}, WindowChoice choice = {})
      : graphs_(std::move(graphs)), limits_(limits), measures_(measures), choice_(choice) {}

  // Takes the windows that a running process has filled and left. Returns their extents, which are then free.
  std::vector<std::vector<abi::Extent>> add_full_windows(const ProcessPlace& place);
  // `is_running` if the process may be changing its counters meanwhile.
  void add_process(const ProcessPlace& place, bool is_running);
  // For a process whose parent is not counted.
  void set_exit(u64 process, int wait_status) { exits_[process] = wait_status; }

  // For a zeroing: the runs of regions so far no longer count.
  void forget_runs_of_regions() { regions_.clear(); }
  // The programs so far in which --heap found no allocator.
  const std::set<std::string>& without_allocator() const { return without_allocator_; }

  ProcessModules identify(const CounterSource& source, const ProcessView& process);
  const Catalog& catalog() const { return catalog_; }
  Gaps& gaps() { return total_.gaps; }

  // `frames` are others that the profile will name.
  BuiltProfile finish(const LeftOutFiles& left_out, std::vector<Frame> frames = {}, u64 samples = 0) &&;

 private:
  struct PartlyRead {
    Readings readings;
    std::set<u32> windows;
  };

  // What ran in one set of regions.
  struct Part {
    Readings readings;
    std::vector<Thread> threads;
  };

  // A process whose runtime has not said how it ended.
  struct UnseenEnd {
    size_t process;  // an index into processes_
    u32 own_id;      // as the process sees itself
    bool would_see_exit;
  };

  void read_window(const ProcessPlace& place, const ProcessView& process, u32 number, bool is_running,
                   Readings& readings);
  void check_stillness(const WindowView& window, const abi::Window& header, const ProcessModules& modules,
                       const Readings& first, bool is_running, Gaps& gaps);
  void choose_peak(const ProcessView& process);
  Profile build_part(Part part, const LeftOutFiles& left_out) const;
  void add_threads(std::vector<Thread> threads);
  void add_notes(const ProcessView& process, const ProcessModules& modules, u64 id, Readings& readings);
  void count_instructions(const Readings& readings);
  void explain_unseen_ends();

  GraphSource graphs_;
  StackLimits limits_;
  Measures measures_;
  WindowChoice choice_;
  Catalog catalog_;
  Readings total_;
  std::map<u64, PartlyRead> partly_read_;  // by order
  std::vector<Thread> threads_;
  u64 nodes_ = 0;
  std::map<std::vector<std::string>, Part> parts_;
  std::map<std::string, Activations> regions_;
  u64 drift_ = 0;      // how far the counters of running threads moved while they were read
  u64 heap_peak_ = 0;  // the highest of any process
  std::set<std::string> without_allocator_;

  std::vector<Process> processes_;
  std::vector<UnseenEnd> unseen_ends_;
  std::map<std::pair<u64, u32>, u32> killing_signals_;  // by parent, and the child's own id; 0 if it exited
  std::map<u64, int> exits_;
  // A module's first user gets what the others leave of its instructions, and so needs no solving of its own.
  struct Share {
    size_t first_user;
    u64 of_others = 0;
  };
  std::map<ModuleId, Share> shares_;
};

}  // namespace tally::solve
