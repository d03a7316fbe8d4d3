// The functions of two profiles, paired by name.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "views/diff/compare.h"
#include "views/diff/side_source.h"

namespace tally::diff {

class FunctionRows {
 public:
  struct Row {
    FunctionChange change;
    BothSides<std::vector<Frame>> frames;
    bool has_symbol = false;
  };

  FunctionRows(BothSides<const Profile*> profiles, const std::vector<Metric>& measures, bool has_taken_branches);

  const std::vector<Row>& rows() const { return rows_; }
  const Costs& total(size_t side) const { return totals_[side]; }
  bool unnamed_code_changed() const;

  // Makes one row of a name that only the old side has and one that only the new side has.
  void join(const std::string& old_name, const std::string& new_name, bool is_renamed);
  void remark_on(const std::string& name, std::string_view remark);

  // Those that changed or were renamed, the biggest change in that measure first.
  std::vector<FunctionChange> biggest_changes(size_t chosen) const;

 private:
  size_t row_for(const Profile& profile, const Profile& other, Frame frame);

  std::vector<Row> rows_;
  std::unordered_map<std::string, size_t> index_;
  BothSides<Costs> totals_;
};

}  // namespace tally::diff
