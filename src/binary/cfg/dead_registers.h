// Finds a register that inserted code may overwrite, and so need not save.
#pragma once

#include "binary/cfg/program.h"

namespace tally::cfg {

constexpr int kLookAhead = 24;  // instructions

using RegisterSet = u16;
constexpr RegisterSet kCallerSaved = 0x0fc7;

// The registers that every path from the block's instruction of this index soon overwrites without reading them. This
// assumes no calling convention, and decodes operands, so it is for the few places that run often.
RegisterSet dead_registers_at(const Program& program, u32 block, u32 instruction, int look_ahead);
// One of them, or x86::kNoRegister.
x86::Register dead_register_at(const Program& program, u32 block, u32 instruction);

}  // namespace tally::cfg
