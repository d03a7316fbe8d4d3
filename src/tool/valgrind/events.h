// valgrind's events, in terms of a profile's metrics.
#pragma once

#include "tool/valgrind/options.h"

namespace tally::valgrind {

class Events {
 public:
  explicit Events(const Options& options);

  // In the order of the tool's files.
  const std::vector<std::string>& names() const { return names_; }
  // The metrics that they are made from.
  const std::vector<std::string>& metrics() const { return metrics_; }
  // From a value for each metric to one for each event.
  std::vector<u64> convert(std::vector<u64> values) const;

 private:
  const Options& options_;
  std::vector<std::string> names_;
  std::vector<std::string> metrics_;
};

}  // namespace tally::valgrind
