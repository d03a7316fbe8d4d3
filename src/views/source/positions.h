// Where in the source each instruction of a profile comes from, as small numbers that index tables.
//
// If `main` inlines `parse` on line 9, which inlines `peek` on line 4, an instruction of `peek` on line 2 has the
// position {peek, line 2}. Its outer position is {parse, line 4}, whose outer position is {main, line 9}.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "binary/symbols/binary.h"
#include "profile/model/frame_index.h"

namespace tally::source {

constexpr u32 kNone = ~u32{0};

struct Line {
  std::string_view file;  // empty if it is unknown
  u32 number = 0;         // 0 for code to which the compiler gave no line
  const symbols::SourceFile* source = nullptr;
};

// All the inlined and out-of-line copies of one function in one module.
struct SourceFunction {
  ModuleId module = kNoModule;
  std::string name;
  const symbols::SourceFunction* declared = nullptr;

  // The mangled name, or else `name`.
  std::string symbol() const {
    return declared->linkage_name != declared->name ? std::string(declared->linkage_name) : name;
  }
};

struct Position {
  u32 outer = kNone;     // where `function` was inlined; kNone if it was really called
  u32 function = kNone;  // kNone for code in no function, such as assembly
  u32 line = kNone;
};

// Debug info is read when it is first needed, so an object serves one thread at a time.
class Positions {
 public:
  // Both must outlive this.
  Positions(const Profile& profile, symbols::Binaries& binaries) : profile_(profile), binaries_(binaries) {}

  const Profile& profile() const { return profile_; }
  symbols::Binaries& binaries() const { return binaries_; }

  // The innermost position of an instruction, or kNone if it has no debug info.
  u32 at(Frame instruction);
  u32 outermost(u32 position) const;

  Position operator[](u32 position) const { return positions_[position]; }
  const Line& line(u32 id) const { return lines_[id]; }
  const SourceFunction& function(u32 id) const { return functions_[id]; }
  // Of those met so far.
  size_t line_count() const { return lines_.size(); }
  size_t function_count() const { return functions_.size(); }

  // Lines are told apart by their path and number. Code with no debug info is on the line {}.
  u32 line_id(const symbols::SourceLine& at);

  // The function whose frame is on the stack while this listed function runs: `f` for `f.cold`, else itself.
  Frame frame_of(ModuleId module, const Function& function);

 private:
  u32 function_id(ModuleId module, const symbols::SourceFunction& function);
  u32 intern(ModuleId module, const std::vector<symbols::SourceFrame>& frames);

  const Profile& profile_;
  symbols::Binaries& binaries_;
  std::vector<Position> positions_;
  std::deque<Line> lines_;
  std::deque<SourceFunction> functions_;

  // The positions found so far, with a slot for each byte of a page of code. Callers mostly go up by address.
  FrameIndex pages_;
  std::vector<u32> position_of_byte_;
  Frame last_page_;
  u32 last_page_id_ = 0;
  IdTable position_index_;
  std::vector<const symbols::SourceFunction*> copy_of_position_;  // which inlined copy of its function it is in
  IdTable line_index_;
  u32 last_line_ = kNone;
  const symbols::SourceFile* last_source_ = nullptr;
  std::unordered_map<const symbols::SourceFile*, std::string_view> path_of_source_;
  std::unordered_set<std::string_view> paths_;
  // By module, name in the debug info, and the place of the declaration.
  std::map<std::tuple<u32, ModuleId, const char*, const char*, const char*>, u32> function_of_entry_;
  std::map<std::tuple<u32, ModuleId, std::string_view, std::string_view>, u32> function_of_name_;
  std::map<ModuleId, std::unordered_map<std::string_view, u64>> address_of_symbol_;
};

}  // namespace tally::source
