#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "binary/disasm/explained_code.h"
#include "views/annotate/choice.h"
#include "views/annotate/listing.h"

namespace tally::annotate {

// The rewriter: gives the generated code of the functions that start at these addresses.
using Explain = std::function<std::vector<std::vector<ExplainedCode>>(
    const elf::File&, const std::vector<u64>& addresses, bool has_stacks)>;

// The code that `record` runs in place of some functions. Each of their modules is rewritten once, in memory.
class InstrumentedCode {
 public:
  InstrumentedCode(const Profile& profile, symbols::Binaries& binaries, const std::vector<Chosen>& functions,
                   const Explain& explain);

  // Copied instructions beside their original addresses and counts, and the added ones under their reasons.
  std::string table(const Listing& listing) const;

 private:
  std::map<Frame, std::vector<ExplainedCode>> pieces_;
};

}  // namespace tally::annotate
