#pragma once

#include <deque>
#include <string>
#include <unordered_set>

#include "binary/symbols/debug_info.h"
#include "binary/symbols/range_map.h"

namespace tally::symbols {

// The source lines of a module of LLVM IR. Its attributes `file` and `line` each hold to the next, within a function.
class StatedLines {
 public:
  StatedLines(const Module& module, const SearchOptions& search);

  SourceFrame frame_at(u64 address) const;
  void for_each_line(const std::function<void(const LineRange&)>& visit) const;

 private:
  SourceFunction no_function_;
  std::deque<SourceFunction> functions_;
  std::unordered_set<std::string> paths_;
  RangeMap<SourceFrame> frames_;
};

}  // namespace tally::symbols
