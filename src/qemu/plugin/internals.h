// What tally needs from QEMU that the plugin interface does not offer. All reliance on QEMU's internals is here.
//
// Before QEMU 9.0 a plugin cannot read registers. Those releases no longer change, and in all of them the general
// registers are the first fields of the CPU's state, whose address the generated code keeps in rbp. The rest comes from
// functions that QEMU exports if it is built with modules, as Debian's and other distributions' are. Where those are
// missing, the profile lacks some figures, and says so if a count is in doubt.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <tuple>

#include "qemu/follow/registers.h"

namespace tally::guest {

// Must be called directly by a callback of the generated code. From QEMU 9.0 on, it serves only to tell CPUs apart.
[[gnu::always_inline]] inline void* state_of_running_cpu() { return *static_cast<void**>(__builtin_frame_address(0)); }

std::unique_ptr<Registers> make_internal_registers(void* state, InstructionSet target, unsigned cpu);

// Whether each CPU of a system has a thread of its own, if that is known.
std::optional<bool> do_cpus_run_in_parallel();

// See Guest::clock.
std::function<i64(u64)> find_guest_clock();

// As `--version` prints it; all zero if it is not found.
std::tuple<int, int, int> qemu_release();

}  // namespace tally::guest
