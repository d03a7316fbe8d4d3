// Two builds, line by line. An edit moves every line below it, so lines are paired by their text, not by their number.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "views/diff/line_charges.h"

namespace tally::diff {

// One side of a pair of lines.
struct LineVersion {
  source::Line line;
  LineCost cost;
  Frame instruction;  // one that counts on the line; {} if none ran
};

// A line that was added has no old version, and one that was removed no new one.
struct LinePair {
  BothSides<std::optional<LineVersion>> versions;

  size_t newest() const { return versions[kNew] ? kNew : kOld; }
  LineCost cost(size_t side) const { return versions[side] ? versions[side]->cost : LineCost(); }
  // In the chosen metric, up or down.
  u64 distance() const;
};

// Why the sides cannot be compared by line; empty if they can.
std::string obstacle_to_lines(BothSides<SideSource>& sides, const Metric& metric);

class LineComparison {
 public:
  // `new_names` has the bare_name() of each renamed function, by its old one. With `keeps_library_lines`, each
  // instruction counts on its own line; see line_charges.h for the default.
  LineComparison(BothSides<SideSource>& sides, const std::string& metric, bool keeps_library_lines,
                 std::map<std::string, std::string> new_names);

  // Every line that ran on either side, the biggest change first.
  const std::vector<LinePair>& pairs() const { return pairs_; }
  const std::vector<std::string>& notes() const { return notes_; }

  // The function that the line is in, which may be an inlined one. Null if the debug info does not say.
  const source::SourceFunction* function_of(size_t side, const LineVersion& version);
  const source::SourceFunction* function_of(const LinePair& pair);
  // None if the text that was compiled is not at hand.
  std::optional<std::string_view> text_of(size_t side, const source::Line& line);
  const Module& module_of(size_t side, const LineVersion& version) const {
    return sides_[side].profile.modules[version.instruction.module];
  }
  // Whether the line's file has different texts on the two sides, and both are known.
  bool has_aligned_text(size_t side, const source::Line& line) const;
  // Where a line is on the other side, by the texts of the two files.
  std::optional<source::Line> counterpart(size_t side, const source::Line& line) const;

 private:
  struct File {
    const symbols::SourceFile* source = nullptr;
    std::vector<u32> lines;  // the ids of those that ran
    bool is_in_own_module = false;
    std::string_view partner;  // its path on the other side
    bool is_unchanged = false;
    std::vector<u32> partner_lines;  // otherwise, by line number - 1; empty if either text is unknown
  };

  LineVersion version_of(size_t side, u32 line) const;
  const std::string& function_key(size_t side, u32 line);
  void pair_files();
  void align_texts(File& before, File& after);
  void pair_within_files();
  void pair_within_functions();
  void pair_lines_of_function(const BothSides<std::vector<u32>>& lines);
  void list_pairs();

  BothSides<SideSource>& sides_;
  std::map<std::string, std::string> new_names_;
  BothSides<std::vector<LineCharge>> charges_;
  BothSides<std::map<std::string_view, File>> files_;
  BothSides<std::vector<u32>> partners_;  // by line id
  BothSides<std::map<const source::SourceFunction*, std::string>> function_keys_;
  std::vector<LinePair> pairs_;
  std::vector<std::string> notes_;
};

}  // namespace tally::diff
