// The instructions that A32 and Thumb have in common. A 32-bit Thumb instruction is passed with its first halfword in
// the high bits, where its fields lie as in A32.
#pragma once

#include <bit>

#include "qemu/decode/decoder.h"

namespace tally::guest::arm {

constexpr u32 kSp = 13;
constexpr u32 kLr = 14;
constexpr u32 kPc = 15;

// Epilogues restore the stack pointer from the frame pointer, r7 or r11, which Clang passes through r4.
inline StackWrite stack_write_from(u32 reg) {
  return reg == kSp || reg == 4 || reg == 7 || reg == 11 ? StackWrite::computed : StackWrite::replaced;
}

inline void write_back(Instruction& out, u32 base, bool is_upward, u32 bytes) {
  if (base == kSp) out.stack_change = is_upward ? static_cast<i32>(bytes) : -static_cast<i32>(bytes);
}

inline void load_register(Instruction& out, u32 reg, u32 base) {
  if (reg == kSp) out.stack_write = StackWrite::replaced;
  if (reg == kPc) out.transfer_indirectly(base == kSp ? Flow::ret : Flow::jump);
}

// ldm and stm
inline void transfer_multiple(Instruction& out, u32 bits) {
  const u32 base = field(bits, 19, 16);
  const u32 list = field(bits, 15, 0);
  out.access_memory(std::popcount(list));
  if (bit(bits, 21)) write_back(out, base, bit(bits, 23), 4 * std::popcount(list));
  if (!bit(bits, 20)) return;
  // With the old stack pointer in the list, this is the epilogue of the APCS, which returns.
  if (bit(list, kSp)) out.stack_write = base == kSp ? StackWrite::computed : stack_write_from(base);
  if (bit(list, kPc)) load_register(out, kPc, base == 11 ? kSp : base);
}

// Floating-point loads and stores, and access to system registers.
inline void coprocessor(Instruction& out, u32 bits) {
  if (field(bits, 27, 25) == 6 && field(bits, 24, 21) != 2) {
    out.access_memory(1);
    out.row.may_skip_accesses = true;
    if (bit(bits, 21)) write_back(out, field(bits, 19, 16), bit(bits, 23), 4 * field(bits, 7, 0));
  } else if (field(bits, 11, 9) == 7) {
    out.row.may_stop = true;
    // VBAR, and the hypervisor's HVBAR
    if ((bits & 0x0f7f0fff) == 0x0e0c0f10) out.write_system_register(SystemEffect::vector_base, field(bits, 15, 12));
  }
}

// Each mode of Cortex-A and Cortex-R has a stack pointer of its own.
inline void write_status(Instruction& out, bool may_change_mode) {
  out.effect = SystemEffect::status;
  out.invites_trap = true;
  if (may_change_mode) out.stack_write = StackWrite::replaced;
}

inline void wait(Instruction& out) {
  out.effect = SystemEffect::wait;
  out.invites_trap = true;
}

}  // namespace tally::guest::arm
