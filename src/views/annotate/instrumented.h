#pragma once

#include <map>
#include <string>
#include <vector>

#include "native/rewrite/explain.h"
#include "views/annotate/choice.h"
#include "views/annotate/listing.h"

namespace tally::annotate {

// The code that `record` runs in place of some functions. Each of their modules is rewritten once, in memory.
class InstrumentedCode {
 public:
  InstrumentedCode(const Profile& profile, symbols::Binaries& binaries, const std::vector<Chosen>& functions);

  // Copied instructions beside their original addresses and counts, and the added ones under their reasons.
  std::string table(const Listing& listing) const;

 private:
  std::map<Frame, std::vector<rewrite::ExplainedCode>> pieces_;
};

}  // namespace tally::annotate
