// Keeps track of a guest's processes through their counter files: finds new ones, pauses them and signals them.
#pragma once

#include <deque>
#include <vector>

#include "base/support/temporary.h"
#include "qemu/record/modules.h"

namespace tally::guest {

class GuestProcess {
 public:
  GuestProcess(const Descriptor& file, ModuleList& modules) : counters_(map_counters(file)), modules_(modules) {}
  GuestProcess(const GuestProcess&) = delete;
  GuestProcess& operator=(const GuestProcess&) = delete;
  ~GuestProcess();

  Counters& counters() const { return *counters_; }
  Status& status() const { return counters_->status; }
  bool is_running() const { return !status().ended && status().replaced_by[0] == '\0'; }

  // From the plugin's numbering to the profile's.
  Frame place_of(ImageAddress address);
  Frame frame_of(u32 function) { return place_of(counters_->functions.rows[function]); }

 private:
  Counters* counters_;
  ModuleList& modules_;
  std::vector<ModuleId> modules_by_image_;
};

class ProcessWatcher {
 public:
  ProcessWatcher(const TemporaryFolder& folder, ModuleList& modules) : folder_(folder), modules_(modules) {}

  // Finds the processes that have begun or ended. Fails with the message of a plugin that has given up.
  void poll();
  // The one that tally started comes first.
  std::deque<GuestProcess>& all() { return processes_; }
  // Null until the plugin has loaded.
  GuestProcess* first() { return processes_.empty() ? nullptr : &processes_.front(); }

  // Asks all CPUs to wait between two blocks. Returns whether they do so yet.
  bool try_pause();
  void resume();
  // Returns whether any of the processes was running.
  bool signal_running(int signal_number);

 private:
  const TemporaryFolder& folder_;
  ModuleList& modules_;
  std::deque<GuestProcess> processes_;
};

}  // namespace tally::guest
