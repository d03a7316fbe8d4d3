#pragma once

#include <optional>
#include <string>

#include "base/support/file.h"
#include "views/diff/verdict.h"

namespace tally::diff {

struct Presentation {
  std::string format = "text";  // or json, or markdown
  std::optional<u64> top;       // 0 for all rows; by default only JSON lists all
  std::optional<Gate> gate;
  Outcome outcome;  // of the gate, if there is one
};

void write_comparison(const Comparison& comparison, const Presentation& presentation, OutputFile& out);

}  // namespace tally::diff
