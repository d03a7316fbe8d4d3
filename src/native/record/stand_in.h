// Records as valgrind runs a program: in the process that was started, with each process counted by itself, and in
// parts.
#pragma once

#include "native/record/record.h"

namespace tally::record {

// What one process, or one of its threads, has counted since its last dump.
struct Part {
  u64 process = 0;
  std::vector<std::string> command;
  u32 number = 0;  // from 1
  u32 thread = 0;  // from 1; 0 for all threads
  bool is_last = false;
  std::string trigger;
  Profile profile;
};

struct StandIn {
  bool collects_at_start = true;  // each thread toggles that by requests, and in the functions of Options::region_globs
  bool separates_threads = false;
  int kept_descriptor = 2;  // the recorder closes what else it has inherited, apart from stderr
  // Just before the program starts.
  std::function<void()> begin;
  // Gets each dump, as one part or as one for each thread. The process waits until this has returned.
  std::function<void(std::span<Part>)> write;
};

// Replaces this process by the command. The recorder goes on in a process that is not its child, and ends after the
// last recorded one. Returns only by failing.
[[noreturn]] void record_in_place(const Options& options, const StandIn& stand_in);

}  // namespace tally::record
