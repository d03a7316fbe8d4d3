// What all CPUs of a guest share. Everything here is guarded by the counter file's lock.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "qemu/follow/activations.h"
#include "qemu/follow/code.h"

namespace tally::guest {

class Guest {
 public:
  explicit Guest(std::string folder) : file(std::move(folder)), code(file), activations(file) {}

  void add_core(Core& core) { cores_.push_back(&core); }
  void remove_core(Core& core);
  const std::vector<Core*>& cores() const { return cores_; }

  // A bank of transfer counts that no other running thread uses, or null if all are taken.
  u64* take_count_bank();
  void return_count_bank(u64* bank) { free_banks_.push_back(bank); }

  // Of all CPUs, without the blocks that are running.
  u64 instructions_run() const;
  // How many more --instruction-limit allows.
  u64 instructions_left() const;
  // Tells each CPU when it must next ask for instructions_left().
  void schedule_checks();

  void start_counting();
  // The child of a fork has one thread, and counts from zero.
  void restart_in_child(Core& survivor);
  // At a limit.
  void end_run();
  // QEMU is exiting. CPUs that still run count no further blocks.
  void end_quietly();
  bool has_ended() const { return has_ended_; }

  CounterFile file;
  Code code;
  Activations activations;
  // The guest's time in nanoseconds, given the instructions that are to be counted as time. Empty if QEMU hides it.
  std::function<i64(u64 instructions)> clock;

 private:
  std::vector<Core*> cores_;
  std::vector<u64*> free_banks_;
  u64 instructions_of_removed_cores_ = 0;
  u64 instructions_before_counting_ = 0;
  bool has_ended_ = false;
};

}  // namespace tally::guest
