// Source lines and inline chains from DWARF. Compile units are read when first asked for, so one object serves one
// thread at a time. Every view and pointer that it returns lives as long as it does.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "binary/elf/file.h"
#include "binary/symbols/search.h"
#include "profile/model/profile.h"

namespace tally::symbols {

struct SourceLine {
  std::string_view file;  // after --source-map; empty if unknown
  u32 line = 0;           // 0 if unknown, or if the compiler gave the code no line
  u32 column = 0;
  u32 discriminator = 0;  // raw, as in DWARF
};

struct SourceFunction {
  std::string_view linkage_name;  // or else the plain name; empty if there is neither
  std::string_view name;          // without scope or parameters
  std::string_view file;          // of the declaration
  u32 line = 0;
};

// One level of an inline chain.
struct SourceFrame {
  // Never null, and distinct for each inlined copy of a function. All empty for code in no function, such as assembly.
  const SourceFunction* function = nullptr;
  // In the innermost frame, the instruction's own line. In the others, the call that was inlined.
  SourceLine at;
};

// The instructions in [address, end) belong to one line.
struct LineRange {
  u64 address = 0;
  u64 end = 0;
  SourceLine at;
};

class StatedLines;

class DebugInfo {
 public:
  // Knows nothing.
  DebugInfo();
  // `file` holds the DWARF and must outlive this. `path` is where the binary was, and its .dwp file beside it.
  DebugInfo(const elf::File& file, const std::string& path, const SearchOptions& search);
  // The lines that the attributes of a module of LLVM IR state. `module` must outlive this.
  DebugInfo(const Module& module, const SearchOptions& search);
  ~DebugInfo();

  bool empty() const { return !reader_ && !stated_; }

  SourceLine line_at(u64 address) const;

  // Innermost first; the last is the function that was really called. Empty if the address has no debug info.
  std::vector<SourceFrame> frames_at(u64 address) const;

  // DW_AT_producer of the unit at `address`: the compiler and its version, and with GCC its flags.
  std::string_view producer_at(u64 address) const;

  // The whole line table in address order, without code that the linker dropped.
  void for_each_line(const std::function<void(const LineRange&)>& visit) const;

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
  std::unique_ptr<StatedLines> stated_;
};

}  // namespace tally::symbols
