#pragma once

#include <memory>

#include "qemu/follow/registers.h"

namespace tally::guest {

// The registers of the CPU that is running. `state` comes from state_of_running_cpu().
std::unique_ptr<Registers> make_registers(void* state, unsigned cpu);

}  // namespace tally::guest
