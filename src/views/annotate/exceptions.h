#pragma once

#include <map>
#include <string>

#include "binary/unwind/frame_table.h"
#include "views/annotate/listing.h"

namespace tally::annotate {

class ExceptionTables {
 public:
  // For each range of calls in the function, where an exception lands and what is caught there.
  std::string describe(const Listing& listing);

 private:
  std::map<ModuleId, unwind::FrameTable> frame_tables_;
};

}  // namespace tally::annotate
