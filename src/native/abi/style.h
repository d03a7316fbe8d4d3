#pragma once

#include "base/support/integers.h"

namespace tally::abi {

enum class Returns : u8 {
  automatic,
  copied,    // calls push the copy's addresses, which new unwind tables describe
  original,  // calls push the original addresses, for runtimes that look them up in tables of their own
};

// How the code is generated. Every choice gives the same counts.
struct Style {
  bool has_stacks = false;
  bool has_clock = false;  // for regions and timelines
  bool is_plain = false;   // a counter on every edge, and no fast paths
  bool has_foreign_libc = false;
  Returns returns = Returns::automatic;
  bool tracks_heap = false;
  // The logarithms of the first-level caches' line sizes; both 0 without the cache model.
  u8 fetch_line_bits = 0;
  u8 data_line_bits = 0;

  bool simulates() const { return data_line_bits != 0; }
};

}  // namespace tally::abi
