// Makes profiles from the ledgers of a guest's processes, while they run and after.
#pragma once

#include <map>
#include <optional>

#include "base/support/temporary.h"
#include "profile/recording/settings.h"
#include "profile/recording/trace_recorder.h"
#include "qemu/record/modules.h"
#include "qemu/record/snapshot.h"

namespace tally::guest {

class Collector {
 public:
  Collector(const RecordingSettings& settings, const TemporaryFolder& folder);
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;
  ~Collector();

  // Fails if the file cannot be read. These are the first modules, and the last of them is the program.
  void add_guest_file(const std::string& path);
  size_t guest_files() const { return guest_files_; }

  // Finds new ledgers and reads their events. Returns whether events are coming fast.
  bool poll();
  // That of the process that tally started; null until the plugin has loaded.
  Ledger* first_ledger() const { return processes_.empty() ? nullptr : processes_.front().ledger; }
  const ModuleList& modules() const { return modules_; }

  // Brings all CPUs to rest between two blocks, or lets them go on.
  void hold();
  void release();
  // Returns whether any of the guest's processes was running.
  bool signal_running(int signal_number);

  // Holds the guest just while its counts are copied. The result is not normalized.
  Profile collect();

 private:
  struct Process {
    Ledger* ledger;
    std::vector<ModuleId> modules;  // by image
    std::vector<u32> frames;        // of the timeline, by function
    std::vector<u32> tracks;        // by lane
  };

  bool read_events(Process& process);
  Snapshot take_snapshot(Process& process);
  ModuleId module_of(Process& process, u32 image);
  Frame frame_of(Process& process, u32 function);
  u32 track_of(Process& process, u32 lane);
  Thread identify(Process& process, const ContextRow& context);
  void add_counts(Process& process, const Snapshot& snapshot, std::map<ModuleId, ModuleCounts>& counts);
  void add_threads(Process& process, const Snapshot& snapshot, Profile& profile);
  void add_gaps(Process& process, Profile& profile);

  const RecordingSettings& settings_;
  const TemporaryFolder& folder_;
  ModuleList modules_;
  size_t guest_files_ = 0;
  std::vector<Process> processes_;
  std::optional<trace::Recorder> timeline_;
  std::map<Frame, u32> frame_numbers_;
};

}  // namespace tally::guest
