// The operands of the few instructions that the rewriter looks into.
#pragma once

#include <array>

#include "base/support/bytes.h"

namespace tally::x86 {

// In encoding order.
enum Register : u8 { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, kRip, kNoRegister };

struct Memory {
  Register base = kNoRegister;
  Register index = kNoRegister;
  u8 scale = 1;
  i32 displacement = 0;
  u8 segment_prefix = 0;
  bool has_narrow_address = false;  // 32-bit
};

struct Operand {
  enum Kind : u8 { other, general_register, memory, immediate };

  Kind kind = other;
  u8 size = 0;  // in bytes
  Register reg = kNoRegister;
  Memory address;
  i64 value = 0;

  bool is(Register wanted) const { return kind == general_register && reg == wanted; }
};

struct Operands {
  enum Operation : u8 {
    other,
    mov,
    sign_extend,
    extend,
    lea,
    add,
    subtract,
    inclusive_or,
    exclusive_or,
    compare,
    push
  };

  Operation operation = other;
  std::array<Operand, 2> at;  // the destination first
  u16 registers_read = 0;     // a bit for each general register, hidden operands included
  u16 registers_written = 0;

  bool is_word_load() const {
    return operation == mov && at[0].kind == Operand::general_register && at[0].size == 8 &&
           at[1].kind == Operand::memory && !at[0].is(rsp);
  }
  bool is_word_arithmetic() const {
    return (operation == add || operation == subtract || operation == compare) &&
           at[0].kind == Operand::general_register && at[0].size == 8 && at[1].kind == Operand::memory &&
           !at[0].is(rsp);
  }
  bool reads(Register reg) const { return (registers_read >> reg & 1) != 0; }
  bool writes(Register reg) const { return (registers_written >> reg & 1) != 0; }
};

// `bytes` start with an instruction.
Operands operands_of(Bytes bytes);

}  // namespace tally::x86
