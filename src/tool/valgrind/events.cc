#include "tool/valgrind/events.h"

#include <algorithm>

#include "profile/model/metrics.h"

namespace tally::valgrind {

Events::Events(const Options& options) : options_(options), names_{"Ir"}, metrics_{std::string(kInstructions)} {
  const auto add = [&](std::initializer_list<std::string> names) {
    for (std::string name : names) {
      names_.push_back(name);
      std::ranges::transform(name, name.begin(), [](char c) { return static_cast<char>(std::tolower(c)); });
      metrics_.push_back(name);
    }
  };
  if (options.shows_caches && options.is_callgrind) add({"Dr", "Dw", "I1mr", "D1mr", "D1mw", "ILmr", "DLmr", "DLmw"});
  if (options.shows_caches && !options.is_callgrind) add({"I1mr", "ILmr", "Dr", "D1mr", "DLmr", "Dw", "D1mw", "DLmw"});
  if (options.shows_branches) add({"Bc", "Bcm", "Bi", "Bim"});
  if (!options.shows_system_calls) return;
  names_.insert(names_.end(), {"sysCount", "sysTime"});
  if (options.shows_system_cpu) names_.emplace_back("sysCpuTime");
  metrics_.insert(metrics_.end(), {"syscalls", "wait_ns", "cpu_ns"});
}

std::vector<u64> Events::convert(std::vector<u64> values) const {
  if (!options_.shows_system_calls) return values;
  u64& time = values[values.size() - 2];
  time = (time + values.back()) / options_.system_time_unit;
  values.resize(names_.size());
  return values;
}

}  // namespace tally::valgrind
