// What each source line caused: its own instructions, the code that was inlined at it, and what its calls ran.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "views/source/inclusive_sums.h"

namespace tally::source {

// For the lines of the wanted modules. The labels are the line ids of `positions`, which must outlive the result.
InclusiveSums line_sums(Positions& positions, const std::function<bool(ModuleId)>& is_wanted);

// The same for the listing of one function, in which a line has only what it caused in that function.
class FunctionLineCosts {
 public:
  // For these listed functions, or for all if there are none.
  FunctionLineCosts(Positions& positions, const Metric& metric, const std::set<Frame>& functions);

  InclusiveSum of_line(Frame function, const symbols::SourceLine& line);
  // A call instruction with all that its calls ran. Zero for any other instruction.
  InclusiveSum of_call(Frame instruction) const;

 private:
  u32 line_label(Frame function, u32 line);

  Positions& positions_;
  FrameIndex functions_;
  FrameIndex labels_;  // a call instruction, or with kNoModule, the ids of a function and of a line
  std::vector<InclusiveSum> sums_;
};

}  // namespace tally::source
