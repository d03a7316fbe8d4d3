#pragma once

#include <map>

#include "binary/elf/go_table.h"
#include "binary/symbols/debug_info.h"

namespace tally::symbols {

// The source lines of a Go program that has no DWARF. Inlined code has its own lines, but no frame of its own.
class GoLines : public DebugInfo {
 public:
  // Fails if the table is damaged.
  GoLines(Build build, const elf::GoTable& table)
      : DebugInfo(std::move(build)), table_(table), functions_(table.functions()) {}

  bool empty() const override { return false; }
  SourceLine line_at(u64 address) const override { return frame_at(address).at; }
  std::vector<SourceFrame> frames_at(u64 address) const override;
  void for_each_line(const std::function<void(const LineRange&)>& visit) const override;

 private:
  struct Decoded {
    SourceFunction function;
    std::vector<LineRange> lines;
  };

  const Decoded& decode(const elf::GoFunction& function) const;
  SourceFrame frame_at(u64 address) const;

  elf::GoTable table_;
  std::vector<elf::GoFunction> functions_;
  mutable std::map<u64, Decoded> decoded_;
};

}  // namespace tally::symbols
