#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Does an mlockall for the program's own memory alone. The copy and the counters would pass its limit, and every page
// of them would be brought in.
void lock_programs_memory(Registers& registers);

}  // namespace tally::runtime
