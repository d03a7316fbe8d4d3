// Names are most of a profile's bytes, so the page has each once. All its other data gives a function by its index.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "profile/model/frame_index.h"
#include "views/html/json.h"

namespace tally::html {

// The functions that have a value, the hottest in any metric first. `metric` is the one that the page opens with.
std::vector<Frame> hottest_first(const Profile& profile, std::string_view metric);

// The functions of a whole profile in that order. Two placeholders follow them, for folded frames
// and for lost ones.
class FunctionList {
 public:
  static constexpr u32 kAbsent = FrameIndex::kAbsent;

  FunctionList(const Profile& profile, std::string_view metric);

  const Profile& profile() const { return profile_; }
  // Without the placeholders.
  const std::vector<Frame>& frames() const { return frames_; }
  u32 index_of(Frame frame) const { return index_.find(frame == kFoldedMiddle ? kFoldedCalls : frame); }

  // Rows of [name, module, address], and then a shorter name if it is long. A placeholder's module is null, and a
  // function that ran only inlined has an empty address.
  Json data() const;

 private:
  const Profile& profile_;
  std::vector<Frame> frames_;
  FrameIndex index_;
};

// Finds the modules and functions of a part in the whole profile, which may number its modules differently.
class PartIndex {
 public:
  PartIndex(const FunctionList& functions, const Profile& part);

  // kNoModule for the module that stands for folded frames.
  ModuleId whole_module(ModuleId module) const { return modules_[module]; }
  u32 index_of(Frame frame) const;
  bool has(Frame frame) const { return index_of(frame) != FunctionList::kAbsent; }
  // The index, or null.
  Json link_to(Frame frame) const { return has(frame) ? Json(index_of(frame)) : Json(); }

 private:
  const FunctionList& functions_;
  std::vector<ModuleId> modules_;
};

// Template names can run to megabytes.
std::string shortened(std::string name);

// A name that fits a table's cell, and still holds the function's own name.
std::string brief_name(std::string name);

// The name by which the same function is found in another build.
std::string pairing_name(const Profile& profile, Frame frame);

}  // namespace tally::html
