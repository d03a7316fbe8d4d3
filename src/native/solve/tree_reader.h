// From the runtime's trees of calls to the profile's.
#pragma once

#include "native/abi/call_tree.h"
#include "native/solve/catalog.h"
#include "native/solve/window_view.h"

namespace tally::solve {

struct Trees {
  // Where a node of the window went.
  struct Place {
    u32 thread = kNoNode;
    u32 node = kNoNode;  // kNoNode for one whose children are the profile's roots
  };

  Place place_of(u32 offset) const {
    return abi::node_index(offset) < places.size() ? places[abi::node_index(offset)] : Place();
  }

  std::vector<Thread> threads;
  std::vector<Place> places;  // by index
};

// A Thread for each that has had the window, with only its id, name and stacks.
Trees read_trees(const WindowView& window, const WindowCopy& copy, const ProcessModules& modules);

}  // namespace tally::solve
