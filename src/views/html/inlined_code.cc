#include "views/html/inlined_code.h"

#include <algorithm>

#include "base/support/greatest_first.h"
#include "base/support/saturate.h"
#include "profile/analysis/counts.h"
#include "profile/model/query.h"

namespace tally::html {

Hosts InlinedCode::hosts() {
  Hosts all;
  const std::vector<Module>& modules = positions_.profile().modules;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!paths_.has_inlined_code(id)) continue;
    for (const InstructionCount& instruction : instruction_counts(modules[id])) {
      const Frame function{id, function_at(modules[id], instruction.address)->address};
      std::vector<Frame> met;  // an inlined recursion is on the path many times
      for (u32 path = paths_.at({id, instruction.address}); path != kNoNode; path = paths_[path].parent) {
        if (std::ranges::count(met, paths_[path].frame) > 0) continue;
        std::vector<Host>& hosts = all[met.emplace_back(paths_[path].frame)];
        // Instructions come by address, so a host's are all together.
        if (hosts.empty() || hosts.back().function != function) hosts.push_back({function});
        Host& host = hosts.back();
        add_to(host.instructions, instruction.count);
        if (instruction.count > host.hottest_count)
          host = {function, host.instructions, instruction.address, instruction.count};
      }
    }
  }
  for (auto& [inlined, hosts] : all) sort_greatest_first(hosts, &Host::instructions);
  return all;
}

}  // namespace tally::html
