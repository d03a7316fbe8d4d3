// What the plugin needs to know about an instruction: where control goes next, whether it can fault, and what it does
// to the stack pointer and to interrupts. There is one decoder for each instruction set.
#pragma once

#include <span>

#include "qemu/protocol/counters.h"

namespace tally::guest {

enum class InstructionSet : u8 {
  cortex_m,
  t32,  // Thumb on Cortex-A and Cortex-R, which differs in its system instructions
  a32,
  a64,
  riscv32,
  riscv64,
};

enum class Flow : u8 { next, jump, call, ret, trap_return, system_call };

enum class StackWrite : u8 {
  fixed,     // the stack pointer changes by a constant, which may be 0
  computed,  // it moves within its stack by an amount in a register, or is restored from the frame pointer
  replaced,  // it may now be on another stack
};

// QEMU ends a block after each of these, so the plugin can look at the registers before the next instruction runs.
enum class SystemEffect : u8 {
  none,
  wait,
  status,       // it may mask or unmask interrupts; the CPU's status register says
  vector_base,  // the rest of these write the value of Instruction::source
  process_stack,
  control,
  primask,
  faultmask,
  basepri,
  basepri_max,
  disable_interrupts,  // Cortex-M's cpsid and cpsie
  enable_interrupts,
};

constexpr u8 kNoRegister = 0xff;

struct Instruction {
  u64 address = 0;
  u32 bits = 0;
  InstructionRow row{};

  Flow flow = Flow::next;
  bool conditional = false;
  bool indirect = false;
  u64 target = 0;           // of a direct jump or call
  u8 source = kNoRegister;  // after the instruction, this register holds its target or the value that it wrote

  StackWrite stack_write = StackWrite::fixed;
  i32 stack_change = 0;
  bool returns_with_frame = false;  // it ends a routine that builds its caller's frame, such as __riscv_save_1

  SystemEffect effect = SystemEffect::none;
  bool invites_trap = false;  // it cannot fault, but may let a waiting trap in

  // It may be a handler's store to the stack of the task that it interrupted, which the stack pointer will not show.
  bool saves_on_task_stack = false;
  bool restores_task = false;  // Cortex-M: the code up to here has both loaded callee-saved registers and set PSP

  u64 end() const { return address + row.length; }
  bool falls_through() const { return flow == Flow::next || flow == Flow::system_call || conditional; }
  bool falls_through_to(u64 next) const { return falls_through() && next == end(); }

  void transfer(Flow kind, u64 to) {
    flow = kind;
    target = to;
  }
  void transfer_indirectly(Flow kind, u32 through = kNoRegister) {
    flow = kind;
    indirect = true;
    source = static_cast<u8>(through);
  }
  void write_system_register(SystemEffect kind, u32 from) {
    effect = kind;
    source = static_cast<u8>(from);
  }
  void access_memory(int count) {
    row.may_stop = true;
    row.accesses = static_cast<u8>(count);
  }
};

Architecture architecture_of(InstructionSet set);

// `bits` holds at least the instruction's own bytes. Only its address, bits and length are filled in.
Instruction undecoded(InstructionSet set, u64 address, u32 bits);

// Fills in a sequence of instructions of which each falls through to the next.
void decode(InstructionSet set, std::span<Instruction> sequence);

void decode_thumb(std::span<Instruction> sequence, bool is_cortex_m);
void decode_a32(Instruction& instruction);
void decode_a64(Instruction& instruction);
void decode_riscv(std::span<Instruction> sequence, bool is_64_bit);

// Whether a halfword starts a Thumb instruction of four bytes.
constexpr bool is_wide_thumb(u32 bits) { return (bits & 0xffff) >= 0xe800; }

constexpr u32 field(u32 bits, int high, int low) { return bits >> low & ((2U << (high - low)) - 1); }
constexpr bool bit(u32 bits, int position) { return (bits >> position & 1) != 0; }
constexpr i64 sign_extend(u64 value, int width) { return static_cast<i64>(value << (64 - width)) >> (64 - width); }

}  // namespace tally::guest
