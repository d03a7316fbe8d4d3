// Makes one profile from a snapshot of each of the guest's processes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "qemu/record/process_watcher.h"
#include "qemu/record/snapshot.h"

namespace tally::guest {

class ProfileBuilder {
 public:
  ProfileBuilder(const ModuleList& modules, u64 max_contexts) : modules_(modules), max_contexts_(max_contexts) {}

  // `threads` come from threads_of(), and `identity` lacks only its instructions.
  void add(GuestProcess& process, const Snapshot& snapshot, std::vector<Thread> threads, Process identity);
  // The result is not normalized.
  Profile finish(Architecture architecture) &&;

 private:
  void add_counts(GuestProcess& process, const Snapshot& snapshot);
  std::string describe_place(Frame place) const;
  void add_gaps(GuestProcess& process, const Snapshot& snapshot);

  const ModuleList& modules_;
  u64 max_contexts_;
  Profile profile_;
  std::map<ModuleId, ModuleCounts> counts_;
};

}  // namespace tally::guest
