// One part of a recording as the text that callgrind or cachegrind would write. Unlike `export --format callgrind`, it
// follows those tools wherever harnesses rely on them: in its header, its events and its lines.
#pragma once

#include "tool/valgrind/events.h"

namespace tally::valgrind {

struct WrittenPart {
  std::string text;
  std::vector<u64> totals;  // for each event
};

// `is_first` says whether the part starts its file.
WrittenPart write_part(record::Part& part, const Options& options, bool is_first);

}  // namespace tally::valgrind
