// When a module is worth rewriting again with a run's counts as a guide, and with which counts.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "native/abi/module.h"

namespace tally::cache {

enum class Tuning : u8 { never, when_it_pays, always };

// The frequencies to rewrite the module with: the run's, added to what the module was tuned for before. Empty if it
// should stay as it is. `add_up` is given the instructions that ran untuned, and returns their sum over all runs so
// far.
std::vector<abi::BlockFrequency> frequencies_to_tune_with(const abi::Descriptor& module,
                                                          std::span<const abi::BlockFrequency> run, Tuning tuning,
                                                          const std::function<u64(u64)>& add_up);

}  // namespace tally::cache
