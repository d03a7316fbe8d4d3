#pragma once

#include <string>
#include <vector>

#include "profile/analysis/functions.h"
#include "profile/model/frame_index.h"
#include "views/html/json.h"

namespace tally::html {

// The functions that the page knows. Everything else in it names a function by its index here.
class FunctionList {
 public:
  static constexpr u32 kAbsent = FrameIndex::kAbsent;

  FunctionList(const Profile& profile, std::string_view metric);

  // Those with the greatest value of their own come first.
  const std::vector<FunctionTotal>& rows() const { return rows_; }
  size_t left_out() const { return left_out_; }

  u32 index_of(Frame frame) const { return index_.find(frame); }
  // The index, or null.
  Json link_to(Frame frame) const { return index_of(frame) != kAbsent ? Json(index_of(frame)) : Json(); }

 private:
  std::vector<FunctionTotal> rows_;
  FrameIndex index_;
  size_t left_out_ = 0;
};

// Template names can run to megabytes.
std::string shortened(std::string name);

// The name by which the same function is found in another build.
std::string pairing_name(const Profile& profile, Frame frame);

}  // namespace tally::html
