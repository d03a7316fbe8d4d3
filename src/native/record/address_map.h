// Says what code lies at an address of a running process, for its samples.
#pragma once

#include <chrono>

#include "native/record/counter_files.h"

namespace tally::record {

struct Location {
  abi::CodeRecord::Kind kind = abi::CodeRecord::unknown;  // also for tally's own runtime
  u32 code = 0;     // of a counted module, its index in the process's list; of another file, that of its path here
  u64 address = 0;  // in a counted module, from its start; in generated code, as it is

  auto operator<=>(const Location&) const = default;
};

class AddressMap {
 public:
  AddressMap(const cache::RewrittenFiles& rewritten, pid_t process, std::string program)
      : rewritten_(rewritten), process_(process), program_(std::move(program)) {}

  void set_code(const std::vector<solve::Code>& code);
  Location locate(u64 address);

  // Reads the names that a JIT has listed in /tmp/perf-PID.map so far.
  void read_generated_names();
  // The path of a file, or the name of generated code if it has one.
  std::string name_of(const Location& location) const;

 private:
  struct Counted {
    u64 base;
    u32 code;
    const abi::Descriptor* descriptor;
  };
  struct Mapping {
    u64 end;
    Location location;
  };

  void read_mappings();

  const cache::RewrittenFiles& rewritten_;
  pid_t process_;
  std::string program_;
  bool is_program_uncounted_ = false;
  std::vector<Counted> counted_;
  std::map<u64, Mapping> mappings_;  // these two by their start
  std::map<u64, std::pair<u64, std::string>> generated_names_;
  std::vector<std::string> paths_;
  std::chrono::steady_clock::time_point last_reading_;
};

}  // namespace tally::record
