// With --inlines, the page has two forms of a profile. Tables and graphs come from one in which inlined functions are
// functions. Listings need the counts of single instructions, which only the recorded form has.
#pragma once

#include <map>
#include <vector>

#include "binary/symbols/binary.h"
#include "views/source/inlines.h"

namespace tally::html {

// A function into which another was inlined.
struct Host {
  Frame function;
  u64 instructions = 0;  // that the inlined code ran there, with what was inlined into it in turn
  u64 hottest = 0;       // the address of the instruction that ran most
  u64 hottest_count = 0;
};

// For each inlined function, the busiest host first.
using Hosts = std::map<Frame, std::vector<Host>>;

class InlinedCode {
 public:
  // The first two arguments must outlive this.
  InlinedCode(const Profile& recorded, symbols::Binaries& binaries, const source::InlineChoice& choice)
      : positions_(recorded, binaries), paths_(positions_, choice) {}
  InlinedCode(const InlinedCode&) = delete;
  InlinedCode& operator=(const InlinedCode&) = delete;

  bool empty() const { return paths_.empty(); }
  // Its figures are marked where a choice of `later` would make them estimates.
  Profile profile(const source::LaterChoice& later = {}) { return with_inlined_frames(positions_, paths_, later); }
  Hosts hosts();

 private:
  source::Positions positions_;
  source::InlinePaths paths_;
};

}  // namespace tally::html
