#pragma once

#include <string>
#include <vector>

#include "views/diff/compare.h"
#include "views/diff/lines.h"
#include "views/report/table.h"

namespace tally::diff {

// The lines of a comparison whose cost changed, the biggest change first. The comparison must outlive the tables.
class ChangedLines {
 public:
  explicit ChangedLines(const Comparison& comparison);

  size_t size() const { return pairs_.size(); }
  table::Table table(size_t rows) const;

  // How many lines explain most of the change: a few, or 0 if the biggest changes have no source lines.
  size_t leading() const;
  // A sentence that says how much those explain.
  std::string introduction() const;

 private:
  const Comparison* comparison_;
  std::vector<const LinePair*> pairs_;
};

// "parse.c:12", with `folder` left out of the path if it starts with that.
std::string place_text(const source::Line& line, std::string_view folder = "");

}  // namespace tally::diff
