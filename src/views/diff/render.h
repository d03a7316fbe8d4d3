#pragma once

#include <optional>
#include <string>

#include "base/support/file.h"
#include "views/diff/compare.h"
#include "views/diff/gate.h"

namespace tally::diff {

struct Presentation {
  std::string format = "text";  // or json, or markdown
  std::optional<u64> top;       // 0 for all functions; by default only JSON lists all
  std::optional<Gate> gate;
};

// True with no gate.
bool passes(const Comparison& comparison, const std::optional<Gate>& gate);

void write_comparison(const Comparison& comparison, const Presentation& presentation, OutputFile& out);

}  // namespace tally::diff
