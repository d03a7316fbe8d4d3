// The plugin's side of the file that it shares with tally.
#pragma once

#include <cstring>
#include <mutex>
#include <string>

#include "base/support/error.h"
#include "qemu/protocol/counters.h"
#include "qemu/protocol/request.h"

namespace tally::guest {

class CounterFile {
 public:
  using Lock = std::unique_lock<std::recursive_mutex>;

  explicit CounterFile(std::string folder);

  const Request& request() const { return request_; }
  Counters& counters() { return *counters_; }
  Status& status() const { return counters_->status; }

  // Whether guest code runs on several of the host's threads. Until it does, nothing needs a lock.
  bool is_parallel() const { return is_parallel_; }
  void set_parallel() { is_parallel_ = true; }

  // Guards the tables, and everything else that CPUs share.
  Lock lock() { return is_parallel_ ? Lock(mutex_) : Lock(); }
  // Lets the other CPUs run for a moment. The caller holds the lock once.
  void yield();

  template <typename Row, u32 kCapacity>
  Row& append(Table<Row, kCapacity>& table, const std::type_identity_t<Row>& row) {
    const Lock guard = lock();
    const u32 index = table.size.load(std::memory_order_relaxed);
    if (index == kCapacity) fail("the guest has more code or threads than tally can count; record a shorter run");
    std::memcpy(static_cast<void*>(&table.rows[index]), &row, sizeof row);
    table.size.store(index + 1, std::memory_order_release);
    return table.rows[index];
  }

  void note(Problem problem) {
    const Lock guard = lock();
    status().problems[problem]++;
  }
  void note_unknown_transfer(ImageAddress to) {
    const Lock guard = lock();
    if (status().problems[kUnknownTransfer]++ == 0) status().first_unknown_transfer = to;
  }

  // Waits while tally is behind with reading.
  void add_event(u32 track, Event event);
  // Waits while tally copies the counts.
  void wait_while_paused(CpuRow& cpu);

  // Sets all counts to zero. The other CPUs must not be running.
  void clear_counts();
  // Ends QEMU because the run has reached its limit.
  void end_run();
  // Leaves the message for tally to show, and ends QEMU.
  [[noreturn]] void give_up(const char* message);

  // The child of a fork goes on with a copy of the file, in which all counts are zero.
  void before_fork();
  void after_fork(bool in_child);

 private:
  Descriptor create();
  void publish();
  void sleep_briefly();

  std::string folder_;
  Request request_;
  std::string unpublished_path_;
  Descriptor child_file_;
  Counters* counters_;
  std::recursive_mutex mutex_;
  bool is_parallel_ = false;
  u64 ring_room_ = 0;
};

}  // namespace tally::guest
