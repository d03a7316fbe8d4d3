// valgrind's command line, for its tools callgrind and cachegrind.
#pragma once

#include "native/record/stand_in.h"

namespace tally::valgrind {

struct Options {
  bool wants_version = false;
  bool is_callgrind = false;
  bool is_quiet = false;
  std::string log_file;  // these two are patterns for expand()
  std::string out_file;
  u64 log_descriptor = 2;

  bool shows_caches = false;
  bool shows_branches = false;
  bool shows_system_calls = false;
  bool shows_system_cpu = false;
  u64 system_time_unit = 1;  // in nanoseconds

  bool compresses_strings = true;
  bool dumps_instructions = false;
  bool dumps_lines = true;
  bool combines_dumps = false;
  bool skips_stubs = true;

  record::Options recording;
  record::StandIn stand_in;
};

// As valgrind does, this first reads ~/.valgrindrc, $VALGRIND_OPTS and ./.valgrindrc. Fails on an option that tally
// cannot honour.
Options parse(const std::vector<std::string>& words);

// Replaces %p by the process id, %q{NAME} by that variable, and %% by %.
std::string expand(std::string_view pattern, u64 process);

}  // namespace tally::valgrind
