// Which inlined functions become frames, and which of those frames each instruction lies in.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "profile/model/stack_builder.h"
#include "views/source/positions.h"

namespace tally::source {

// Which inlined functions are wanted.
struct InlineChoice {
  bool is_all = false;
  // Otherwise, for each list of globs, those that match it and do not lie in another function that does,
  std::vector<std::vector<std::string>> globs;
  // and those for which this holds. It may be null.
  std::function<bool(const SourceFunction&)> is_wanted;
};

// An inline path is the inlined frames between a function that was really called and one of its instructions. Paths
// are the nodes of a tree, and kNoNode is the empty path.
//
// An inlined function that also ran out of line is that listed function. Any other gets an address above all code,
// which follows from its name and place, and so is the same in every profile of one binary.
class InlinePaths {
 public:
  InlinePaths(Positions& positions, const InlineChoice& choice);

  bool empty() const { return tree_.nodes().empty(); }

  bool has_inlined_code(ModuleId module) const { return module != kNoModule && has_inlined_code_[module]; }

  u32 at(Frame instruction);
  const StackNode& operator[](u32 path) const { return tree_.nodes()[path]; }
  // The innermost frame of the instruction: the last of its path, or else the listed function that holds it.
  Frame owner_of(Frame instruction);

  // The id in Positions of a function that is on some path, or kNone.
  u32 source_of(Frame function) const;

  // Lists the functions that are on some path and ran only inlined. The modules need normalize() afterwards.
  void add_functions(std::vector<Module>& modules) const;
  // The profile's modules with those added, but with nothing else than a FunctionFilter needs.
  std::vector<Module> function_lists() const;

 private:
  struct Copy {
    u32 position;
    Frame host;
  };

  std::vector<Copy> find_inlined_code();
  void name_frames(const std::vector<Copy>& copies);
  void choose_frames(const std::vector<Copy>& copies, const InlineChoice& choice);
  void add_path(u32 position, const std::function<bool(u32)>& is_wanted);
  Function listing_of(u32 function) const;

  Positions& positions_;
  StackBuilder tree_;
  std::vector<Frame> frame_of_function_;  // by id in Positions; {} if it was not inlined
  std::vector<u32> path_of_position_;
  std::vector<bool> has_inlined_code_;  // by module
  FrameIndex used_frames_;
  std::vector<u32> used_functions_;
};

}  // namespace tally::source
