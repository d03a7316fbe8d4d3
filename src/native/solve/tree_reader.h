// From the runtime's trees of calls to the profile's.
#pragma once

#include "native/solve/catalog.h"
#include "native/solve/window_view.h"

namespace tally::solve {

// A Thread for each that has had the window, with only its id, name and stacks.
std::vector<Thread> read_trees(const WindowView& window, const WindowCopy& copy, const ProcessModules& modules);

}  // namespace tally::solve
