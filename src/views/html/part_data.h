// The figures of one part of a run, or of the whole. page/data.js reads them.
#pragma once

#include "profile/analysis/stack_exactness.h"
#include "views/html/flame_data.h"
#include "views/html/function_list.h"

namespace tally::html {

class PartFigures {
 public:
  // The arguments must outlive this.
  PartFigures(const FunctionList& functions, const Profile& part);
  PartFigures(const PartFigures&) = delete;
  PartFigures& operator=(const PartFigures&) = delete;

  FlameTree& flame() { return flame_; }

  // Each is an element of its own, which the page parses when a view needs it. Threads may call these together.
  Json totals(const Metric& metric, size_t limit) const;
  // Rows of [caller, callee, calls, inclusive, is exact]; `inclusive` is null without stacks.
  Json arcs(const Metric& metric, size_t limit) const;

 private:
  const Profile& profile_;
  PartIndex functions_;
  StackExactness exactness_;
  FlameTree flame_;
};

// What holds in every metric: the gaps, and the tables of `tally report` by thread, process, region and system call.
// The profile is lent to those views, and comes back with the same counts.
Json part_overview(Profile& part);

}  // namespace tally::html
