// Turns a window's accounts, and the recorder's samples of it, into the series of its modules and threads.
#pragma once

#include "native/solve/catalog.h"
#include "native/solve/readings.h"
#include "native/solve/tree_reader.h"
#include "native/solve/window_view.h"

namespace tally::solve {

// What a recording measures beside instructions.
struct Measures {
  abi::Settings settings;
  bool samples_addresses = false;  // time belongs to single instructions, and not to the innermost frame
};

// The time that a thread was seen to spend at one place, outside system calls.
struct Sample {
  u32 process_page = 0;
  u32 window = 0;
  u32 node = 0;
  abi::CodeRecord::Kind kind = abi::CodeRecord::unknown;  // unknown leaves the place to the node
  u32 code = 0;                                           // these two for counted code
  u64 address = 0;
  std::string name;  // the path of a file that is not counted, or a name for generated code
  u64 cpu = 0;
  u64 wait = 0;
};

// The rows for Profile::metrics.
std::vector<Metric> metrics_for(const Measures& measures, u64 samples);

class MetricReader {
 public:
  MetricReader(const Measures& measures, const ProcessModules& modules, Catalog& catalog, Trees& trees,
               Readings& readings)
      : measures_(measures), modules_(modules), catalog_(catalog), trees_(trees), readings_(readings) {}

  // The bytes at the heap's peak are left out unless `has_peak`.
  void read_accounts(const WindowView& window, const abi::Window& header, const abi::ProcessRecord& process,
                     bool has_peak);
  void read_sample(const Sample& sample);

 private:
  struct Place {
    Frame flat;  // an instruction or a function
    Trees::Place node;
  };

  void add(const Place& place, std::string_view metric, u64 value, std::string_view system_call = "");
  Place place_of(const abi::Account& account) const;
  Place place_of_time(Place place) const;
  void read_account(const abi::Account& account, const abi::ProcessRecord& process, bool has_peak, u64 unfinished_wait);

  const Measures& measures_;
  const ProcessModules& modules_;
  Catalog& catalog_;
  Trees& trees_;
  Readings& readings_;
};

}  // namespace tally::solve
