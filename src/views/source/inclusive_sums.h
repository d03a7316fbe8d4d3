// Inclusive values of things that are smaller than a frame, such as source lines and inlined functions.
//
// The caller gives each instruction some labels. A label's inclusive value is what its instructions did, plus all that
// ran under the calls that they made. Stack nodes know their call site, so the second part is a walk of the stacks in
// which, as for a recursive function, only the outermost call with a label counts.
//
// The first part can be ambiguous. In
//
//   3  long fib(long n) { return n < 2 ? n
//   4                                  : fib(n - 1) + fib(n - 2); }
//
// the calls of line 4 already hold the instructions that line 4 ran in all inner frames. Only those of the outermost
// frame are to be added, but stacks count whole functions and do not say how many of that frame's were on line 4. The
// value is then the least that is certain, and is marked as not exact.
#pragma once

#include <functional>
#include <vector>

#include "views/source/positions.h"

namespace tally::source {

// Labels are small numbers. Each function appends to its second argument.
struct Labels {
  std::function<void(Frame instruction, std::vector<u32>&)> of_instruction;
  std::function<void(Frame function, std::vector<u32>&)> of_frame;  // those that cover a whole frame; may be null
};

struct InclusiveSum {
  u64 value = 0;
  bool is_exact = true;
  bool is_reentered = false;  // its instructions may have run below its own calls
};

class InclusiveSums {
 public:
  InclusiveSums(Positions& positions, Labels labels);

  // By label, up to the greatest that was met. Without stacks, calls add nothing.
  std::vector<InclusiveSum> of(const Metric& metric);

  // Whether a function makes calls whose site is not known, as in folded stacks and those of tally 1.0.
  bool has_unknown_sites(Frame function) const;

 private:
  struct Range {
    u32 first = 0;
    u32 end = 0;
  };
  // What a function's own instructions did under a label that calls have too.
  struct Share {
    u32 label = 0;
    u64 value = 0;
    u64 below_label = 0;  // the function's whole value in the frames that lie below a call with the label
  };
  struct Host {
    Range labels;
    bool has_unknown_sites = false;
    u64 in_stacks = 0;
    u64 folded = 0;
    std::vector<Share> shares;
  };
  struct Node {
    u32 host = 0;
    u32 site = kNone;
  };

  u32 host_id(Frame function);
  u32 site_id(Frame instruction);
  Range add_range(const std::function<void(Frame, std::vector<u32>&)>& labels_of, Frame frame);
  void index_stacks();
  void find_unknown_calls();
  std::vector<u64> add_own_values(const Metric& metric, std::vector<InclusiveSum>& sums);
  void add_calls(const Metric& metric, std::vector<InclusiveSum>& sums);
  void add_shares(std::vector<InclusiveSum>& sums) const;

  Positions& positions_;
  const Profile& profile_;
  Labels labels_;
  std::vector<u32> label_lists_;
  std::vector<bool> is_on_stacks_;       // by label
  std::vector<u32> with_unknown_calls_;  // labels
  FrameIndex host_index_;
  std::vector<Host> hosts_;
  FrameIndex site_index_;
  std::vector<Range> sites_;
  std::vector<std::vector<Node>> nodes_;  // by thread
};

}  // namespace tally::source
