#pragma once

#include "native/solve/readings.h"

namespace tally::solve {

struct Solution {
  u64 half_made_counts = 0;     // threads that were taken away within a counting sequence, and never came back
  u64 contradictions = 0;       // counts that came out negative, and are shown as zero
  u64 worst_contradiction = 0;  // how far below zero the lowest was
  std::vector<abi::BlockFrequency> frequencies;
};

// Fills the functions, blocks and edges of `module`, whose id is `self`. The readings are combined.
Solution solve_module(const abi::Graph& graph, const ModuleReadings& readings, ModuleId self, Module& module);
u64 solve_instruction_total(const abi::Graph& graph, const ModuleReadings& readings);

// The row for a function, with no calls.
Function function_row(const abi::Graph& graph, u32 function);

}  // namespace tally::solve
