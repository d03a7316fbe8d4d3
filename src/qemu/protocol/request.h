// What tally asks of the plugin. It is a file in the folder that the plugin puts its counters in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/support/integers.h"

namespace tally::guest {

struct GuestFile {
  std::string path;
  std::optional<u64> load_address;  // of its lowest byte
};

struct Request {
  struct Numbers {
    u64 max_contexts;
    u64 instruction_limit;  // 0 for none
    i32 recorder;           // tally's process id
    bool trace;
  };

  Numbers numbers{};
  std::string from;   // the function at which counting begins, if any
  std::string until;  // the function at which the run ends, if any
  std::vector<GuestFile> files;
};

void write_request(const Request& request, const std::string& folder);
Request read_request(const std::string& folder);

}  // namespace tally::guest
