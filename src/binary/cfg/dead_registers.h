// Finds a register that inserted code may overwrite, and so need not save.
#pragma once

#include "binary/cfg/program.h"

namespace tally::cfg {

constexpr int kLookAhead = 24;  // instructions

// A register that every path from the block's instruction of this index soon overwrites without reading it; else
// x86::kNoRegister. It assumes no calling convention, and decodes operands, so it is for the few places that run often.
x86::Register dead_register_at(const Program& program, u32 block, u32 instruction, int look_ahead = kLookAhead);

}  // namespace tally::cfg
