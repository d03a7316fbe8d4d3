// The few opcodes that generated code is made of.
#pragma once

#include "binary/x86/assembler.h"

namespace tally::x86::opcodes {

constexpr Opcode kAdd{0x03};
constexpr Opcode kSubtract{0x2b};
constexpr Opcode kStore{0x89};
constexpr Opcode kLoad{0x8b};
constexpr Opcode kLoadAddress{0x8d};
constexpr Opcode kCompare{0x3b};
constexpr Opcode kSignExtend{0x63};

// These have an extension in place of a register.
constexpr Opcode kStoreConstant{0xc7};
constexpr Opcode kIncrement{0xff};
constexpr Opcode kTransfer{0xff, false};
constexpr u8 kAddExtension = 0;
constexpr u8 kCallExtension = 2;
constexpr u8 kJumpExtension = 4;
constexpr u8 kPushExtension = 6;
constexpr u8 kOrExtension = 1;
constexpr u8 kAndExtension = 4;
constexpr u8 kShiftRightExtension = 5;
constexpr u8 kCompareExtension = 7;

constexpr Opcode narrow(Opcode opcode) { return {opcode.byte, false}; }

constexpr Memory at(Register base, i32 offset) { return {.base = base, .displacement = offset}; }

constexpr Memory in_window(u32 offset, Register base = kNoRegister) {
  return {.base = base, .displacement = static_cast<i32>(offset), .segment_prefix = kGsPrefix};
}

}  // namespace tally::x86::opcodes
