// The source lines and inlined calls of a module's code. They are read when first asked for, so one object serves one
// thread at a time. Every view and pointer that it returns lives as long as it does.
#pragma once

#include <array>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "binary/elf/file.h"
#include "binary/symbols/search.h"
#include "profile/model/profile.h"

namespace tally::symbols {

// What is known of the build of a module, for finding its sources.
struct Build {
  SearchOptions search;
  std::string module;  // see module_key()
  std::string path;    // of the binary
  std::string build_id;
  std::optional<std::filesystem::file_time_type> time;
};

// The name by which an archive knows a module.
std::string module_key(const Module& module);

// A function's plain name, which should stand on this line of its file.
struct Declaration {
  std::string_view name;
  u32 line = 0;
};

// A source file as one compile unit saw it. Equal paths do not prove equal texts: the file may have been edited since,
// and reproducible builds call many different files `./util.c`. SourceFiles checks the text against what is here.
struct SourceFile {
  const Build* build = nullptr;
  std::string_view stated_path;  // as the debug info has it
  std::string_view path;         // after --source-map, with links resolved
  std::optional<std::array<u8, 16>> md5;
  std::function<std::vector<Declaration>()> declarations;  // may be null
};

struct SourceLine {
  std::string_view file;  // source->path, or empty if the file is unknown
  u32 line = 0;           // 0 if unknown, or if the compiler gave the code no line
  u32 column = 0;
  u32 discriminator = 0;  // raw, as in DWARF
  const SourceFile* source = nullptr;
};

struct SourceFunction {
  std::string_view linkage_name;  // or else the plain name; empty if there is neither
  std::string_view name;          // without scope or parameters
  std::string_view file;          // of the declaration
  u32 line = 0;
  u32 column = 0;
  const SourceFile* source = nullptr;
  // "ns::Reader::run", for a C++ function that has no mangled name or is local to another function; else empty.
  std::string_view scoped_name;
  u64 entry = 0;  // where this copy is entered, if the debug info says
  bool is_inlined_somewhere = false;

  bool is_lambda() const { return scoped_name.find("{lambda(") != std::string_view::npos; }
};

// The name to show for a function that has no symbol of its own, such as an inlined one.
std::string source_function_name(const SourceFunction& function);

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

struct Statement {
  u64 address = 0;
  SourceLine at;
};

// What the debug info still says of the code that the linker dropped.
struct DroppedCode {
  std::vector<const SourceFunction*> functions;
  std::vector<SourceLine> lines;
};

// The base class knows nothing. Those derived from it read DWARF, Go's tables, and the attributes of LLVM IR.
class DebugInfo {
 public:
  explicit DebugInfo(Build build = {}) : build_(std::move(build)) {}
  DebugInfo(const DebugInfo&) = delete;
  DebugInfo& operator=(const DebugInfo&) = delete;
  virtual ~DebugInfo() = default;

  virtual bool empty() const { return true; }

  virtual SourceLine line_at(u64 /*address*/) const { return {}; }

  // Innermost first; the last is the function that was really called. Empty if the address has no debug info.
  virtual std::vector<SourceFrame> frames_at(u64 /*address*/) const { return {}; }

  // DW_AT_producer of the unit at `address`: the compiler and its version, and with GCC its flags.
  virtual std::string_view producer_at(u64 /*address*/) const { return {}; }

  // The whole line table in address order, without code that the linker dropped.
  virtual void for_each_line(const std::function<void(const LineRange&)>& /*visit*/) const {}

  // Where statements begin between two addresses. GCC keeps these marks in their place even when it moves or removes
  // all of a statement's instructions.
  virtual std::vector<Statement> statements(u64 /*address*/, u64 /*end*/) const { return {}; }
  // Every inlined call whose entry is marked, whether or not it left any instruction.
  virtual void for_each_inlined_call(const std::function<void(const SourceFunction&)>& /*visit*/) const {}

  virtual DroppedCode dropped_code() const { return {}; }
  // The addresses at which the linker folded different functions into one copy.
  virtual std::vector<u64> folded_functions() const { return {}; }

  // The source files, and the files of debug info other than the main one, that have been needed so far.
  const std::deque<SourceFile>& sources() const { return sources_; }
  virtual std::vector<const elf::File*> further_files() const { return {}; }

  // The one entry for a path, for debug info that says nothing of a file's text.
  const SourceFile* shared_source(const std::string& stated_path) const;

 protected:
  const Build& build() const { return build_; }
  // A new entry, for the caller to add what it knows of the text.
  SourceFile& add_source(const std::string& stated_path) const;

 private:
  Build build_;
  mutable std::deque<SourceFile> sources_;
  mutable std::unordered_map<std::string, std::string> paths_;  // from stated to resolved
  mutable std::unordered_map<std::string, const SourceFile*> shared_sources_;
};

}  // namespace tally::symbols
