// The flame graph, from the roots down and from the leaves up.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "profile/analysis/stack_exactness.h"
#include "views/html/function_list.h"

namespace tally::html {

// All stacks of a profile as one tree. If several programs ran, each has a root of its own, which is no function.
//
// Both forms are {rows, cut}. A row is [function, parent row, weight, is exact], where a program is a string and a root
// has no parent. `cut` is the most that a missing row weighs, or 0 if none is missing.
class FlameTree {
 public:
  // The arguments must outlive this.
  FlameTree(const Profile& profile, const PartIndex& functions, const StackExactness& exactness);

  // Makes top_down() compare each stack with the one that has the same names in the other tree.
  static void pair(FlameTree& a, FlameTree& b);

  // The `limit` heaviest stacks, and as many again to show where each function ran most. A row goes on with [own
  // weight, is that exact, calls], and after pair() with the weights of the stacks that have its names, here and in the
  // other tree.
  Json top_down(std::string_view metric, size_t limit) const;

  // The roots are the functions, with their own weight, and below each row are its callers.
  Json bottom_up(std::string_view metric, size_t limit) const;

 private:
  const std::string* program_of(Frame frame) const;
  Json name_of(Frame frame) const;
  std::vector<u64> weights_by_names(std::string_view metric) const;

  const Profile& profile_;
  const PartIndex& functions_;
  const StackExactness& exactness_;
  Thread tree_;
  std::vector<bool> is_exact_;
  std::vector<std::string> programs_;

  const FlameTree* other_ = nullptr;
  std::vector<u32> name_paths_;  // for each node, an id that is the same in both trees for the same names
  size_t name_path_count_ = 0;
};

}  // namespace tally::html
