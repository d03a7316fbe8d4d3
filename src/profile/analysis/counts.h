// Flat counts of a normalized module, whose own blocks may overlap.
#pragma once

#include <vector>

#include "profile/model/profile.h"

namespace tally {

struct InstructionCount {
  u64 address = 0;
  u64 count = 0;
  u8 length = 0;
};

// Each instruction that ran, once, by address.
std::vector<InstructionCount> instruction_counts(const Module& module);

// The count of the instruction at `address`, or 0.
u64 count_at(const std::vector<InstructionCount>& instructions, u64 address);

// The instructions run in each of Module::functions itself.
std::vector<u64> function_instructions(const Module& module);

}  // namespace tally
