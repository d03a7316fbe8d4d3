// The plugin's side of the ledger.
#pragma once

#include <cstring>
#include <mutex>
#include <string>

#include "base/support/error.h"
#include "qemu/protocol/ledger.h"
#include "qemu/protocol/request.h"

namespace tally::guest {

class Book {
 public:
  explicit Book(std::string folder);

  const Request& request() const { return request_; }
  Ledger& ledger() { return *ledger_; }
  Status& status() { return ledger_->status; }

  // Until a guest starts a second thread, nothing needs to be locked or atomic.
  bool has_threads() const { return has_threads_; }
  void expect_threads() { has_threads_ = true; }

  // Guards the tables, and everything else that CPUs share.
  std::unique_lock<std::recursive_mutex> lock() {
    return has_threads_ ? std::unique_lock(mutex_) : std::unique_lock<std::recursive_mutex>();
  }

  void increment(u64& counter) const {
    if (has_threads_) {
      std::atomic_ref(counter).fetch_add(1, std::memory_order_relaxed);
    } else {
      counter++;
    }
  }

  template <typename Row, u32 kCapacity>
  Row& append(Table<Row, kCapacity>& table, const std::type_identity_t<Row>& row) {
    const auto guard = lock();
    const u32 index = table.size.load(std::memory_order_relaxed);
    if (index == kCapacity) fail("the guest has more code or threads than tally can count; record a shorter run");
    std::memcpy(static_cast<void*>(&table.rows[index]), &row, sizeof row);
    table.size.store(index + 1, std::memory_order_release);
    return table.rows[index];
  }

  // Adds to the instructions that count towards the limit, and returns their new number.
  u64 add_instructions(u64 count) { return instructions_ += count; }

  u64 next_task_id() { return ++tasks_; }

  // Waits while tally is behind with reading.
  void add_event(u32 lane, Event event);
  // Waits while tally takes a snapshot.
  void wait_while_held(CpuRow& cpu);

  // Ends the run at its instruction limit.
  void end_run();
  // Leaves the message for tally to show, and ends QEMU.
  [[noreturn]] void give_up(const char* message);

  // A child of fork goes on with a copy of the ledger, in which all counts are zero.
  void before_fork();
  void after_fork(bool in_child);

 private:
  Descriptor new_ledger_file();
  void publish();
  void pause();

  std::string folder_;
  Request request_;
  std::string draft_path_;
  Descriptor child_file_;
  Ledger* ledger_;
  std::recursive_mutex mutex_;
  bool has_threads_ = false;
  u64 ring_room_ = 0;
  std::atomic<u64> tasks_ = 0;
  std::atomic<u64> instructions_ = 0;
};

}  // namespace tally::guest
