// The side of `tally control` and of callgrind_control: finds a running recording, and asks it for a step.
#pragma once

#include <string>
#include <vector>

#include "base/support/file.h"
#include "native/abi/protocol.h"

namespace tally::record {

struct ControlRequest {
  abi::Step step = abi::Step::list;
  u32 process = 0;  // the recorder or any of its processes; 0 for all
  bool is_for_stand_in = false;
  std::string name;
};

// Returns once the step has taken effect, with a file for each recording that has taken it: the profile or the list, if
// the step gives one. Only this user's own recordings are asked. Fails if one refuses.
std::vector<MappedFile> control(const ControlRequest& request);

}  // namespace tally::record
