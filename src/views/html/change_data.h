// What the page needs to show two profiles side by side.
#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "binary/symbols/binary.h"
#include "views/diff/compare.h"
#include "views/html/function_list.h"

namespace tally::html {

// Says which function of the old profile is which of the new one.
//
// `tally diff` sums all functions that have one name, such as the `static` functions `work` of a.c and of b.c. The page
// shows the code of one at a time, so it must also tell which old `work` became which new one.
class Twins {
 public:
  struct Side {
    const FunctionList& functions;
    symbols::Binaries& binaries;
  };

  Twins(Side before, Side after);

  // Also pairs the functions that the comparison found under a new name.
  void add_renames(const diff::Comparison& comparison);

  // Pairs of [old index, new index].
  Json pairs() const { return pairs_; }

  // The table of `tally diff`. A row is [name, module, old costs, new costs, side, functions, remark], where the
  // functions are those of the row on that side: the new one, unless they are gone.
  Json changes(diff::Comparison comparison, size_t limit) const;

 private:
  using Group = std::array<std::vector<u32>, 2>;  // of each side

  std::unordered_map<std::string, Group> by_name_;
  std::array<std::vector<std::string>, 2> module_paths_;  // of each function
  std::vector<std::array<u32, 2>> pairs_;
};

}  // namespace tally::html
