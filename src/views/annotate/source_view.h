// A listing's counts summed by source line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "binary/symbols/source_files.h"
#include "views/annotate/listing.h"

namespace tally::annotate {

struct LineView {
  u32 number = 0;
  bool has_code = false;
  bool is_optimised_away = false;   // a statement that left no instruction
  u64 own = 0;                      // instructions run for the line itself
  u64 inclusive = 0;                // and for the calls that were inlined there
  source::InclusiveSum with_calls;  // with stacks: also what its calls ran, in Listing::call_metric
  std::vector<u64> values;          // for each of Listing::metrics, with the calls that were inlined there
  std::string text;                 // safe to show; empty if the file cannot be read
};

struct FileView {
  std::string_view path;
  std::vector<LineView> lines;  // those with code and some around them, in order
};

// The function's own file comes first, then those of inlined code, the costliest first.
std::vector<FileView> view_source(const Listing& listing, symbols::SourceFiles& sources);

}  // namespace tally::annotate
