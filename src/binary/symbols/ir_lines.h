#pragma once

#include <deque>

#include "binary/symbols/debug_info.h"
#include "binary/symbols/range_map.h"

namespace tally::symbols {

// The source lines of a module of LLVM IR, which the profile itself holds as the attributes `file` and `line`.
class IrLines : public DebugInfo {
 public:
  // `module` must outlive this.
  IrLines(const Module& module, const SearchOptions& search);

  bool empty() const override { return false; }
  SourceLine line_at(u64 address) const override { return frame_at(address).at; }
  std::vector<SourceFrame> frames_at(u64 address) const override { return {frame_at(address)}; }
  void for_each_line(const std::function<void(const LineRange&)>& visit) const override;

 private:
  SourceFrame frame_at(u64 address) const;

  SourceFunction no_function_;
  std::deque<SourceFunction> functions_;
  RangeMap<SourceFrame> frames_;
};

}  // namespace tally::symbols
