// What the analyses need to know of an x86-64 instruction, in 16 bytes. x86/operands.h gives the rest on demand.
#pragma once

#include <optional>

#include "base/support/bytes.h"

namespace tally::x86 {

enum class Flow : u8 {
  next,
  jump,
  branch,
  odd_branch,  // jrcxz, loop and xbegin, which cannot be inverted or widened
  call,
  indirect_jump,
  indirect_call,
  ret,
  syscall,
  stop,  // ud2 and the like, and far transfers
};

// Condition codes; the lowest bit inverts.
enum Condition : u8 { kAboveOrEqual = 3, kEqual = 4, kNotEqual = 5, kAbove = 7, kSign = 8, kNotSign = 9, kAlways = 16 };

// Sets of arithmetic flags. `inc` changes all but the carry.
using Flags = u8;
constexpr Flags kCarry = 1;
constexpr Flags kAuxiliaryCarry = 4;
constexpr Flags kAllFlags = 0x3f;
constexpr Flags kFlagsOfIncrement = kAllFlags & ~kCarry;

enum class StackEffect : u8 {
  none,
  push,
  pop,
  adjust,      // rsp += value
  set_frame,   // rbp = rsp + value
  from_frame,  // rsp = rbp + value
  leave,
  unknown,  // rsp changes, within the same stack
  load,     // rsp gets a value from elsewhere, maybe that of another stack
};

enum Trait : u16 {
  kPadding = 1 << 0,
  kLoadsAddress = 1 << 1,  // lea
  kWritesFlags = 1 << 2,
  kOnlySetsFlags = 1 << 3,  // cmp, stc and the like: whoever wrote it meant the flags to be read
  kUsesGs = 1 << 4,
  kImplausible = 1 << 5,  // privileged or obsolete, so these bytes are likely data
  kRspSlot = 1 << 6,      // has the operand [rsp + value]
  kRbpSlot = 1 << 7,      // has the operand [rbp + value]
  kWritesMemory = 1 << 8,
  kWritesRbp = 1 << 9,
  kExposesRsp = 1 << 10,  // copies rsp, or indexes from it
  kRipRelative = 1 << 11,
  // The rest are set by analyses.
  kGuess = 1 << 12,          // decoded from bytes that may well be data
  kLoadsReturn = 1 << 13,    // moves a return address into a register, or computes with it there
  kHandlesReturn = 1 << 14,  // uses the return address in any other way
  kRereadsReturn = 1 << 15,  // reads the return address that the call before its block has left below rsp
};

struct Instruction {
  u32 address = 0;  // from the start of the image
  i32 value = 0;    // a branch's target or the RIP-relative address, from the start of the image; or a stack offset
  u8 length = 0;
  Flow flow = Flow::next;
  Flags flags_read = 0;
  Flags flags_killed = 0;
  u8 field = 0;  // the position of the RIP-relative displacement, or a branch's condition code
  StackEffect stack = StackEffect::none;
  u16 traits = 0;

  u32 end() const { return address + length; }
  u32 target() const { return static_cast<u32>(value); }
  bool has(u16 any_of) const { return (traits & any_of) != 0; }
  bool has_target() const { return flow >= Flow::jump && flow <= Flow::call; }
  bool goes_on() const {
    return flow != Flow::jump && flow != Flow::indirect_jump && flow != Flow::ret && flow != Flow::stop;
  }
  // `call next` only pushes its own address.
  bool is_call_to_next() const { return flow == Flow::call && target() == end(); }
};
static_assert(sizeof(Instruction) == 16);

struct Decoded {
  Instruction instruction;
  u64 constant = 0;  // a wide immediate that is moved or pushed, and so may be an address
};

// Nothing if the bytes are no instruction.
std::optional<Decoded> decode(Bytes bytes, u32 address);

}  // namespace tally::x86
