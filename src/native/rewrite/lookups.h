// The code for indirect transfers. Their targets are original addresses, which a site maps to the copy and counts;
// runtime/lookup.S has the other half.
#pragma once

#include "native/rewrite/frames.h"

namespace tally::rewrite {

// Where an indirect transfer gets its target from.
struct TargetOperand {
  enum Kind : u8 { in_register, in_memory, constant };

  Kind kind = constant;
  x86::Register reg = x86::kNoRegister;
  x86::Memory memory;
  u32 address = 0;  // the constant, or what a RIP-relative operand points to

  // As seen after rsp has gone down by `bytes`.
  TargetOperand below(i32 bytes) const;
};

class Lookups {
 public:
  Lookups(const Job& job, CodeWriter& writer, FunctionCode& code, Sequences& sequences, Frames& frames)
      : job_(job), writer_(writer), code_(code), sequences_(sequences), frames_(frames) {}

  // The red zone must be dead. A call's second return point goes on at `returned`.
  void quick_transfer(u32 block, abi::SiteKind kind, const TargetOperand& target, x86::Flags live, Label returned = {});
  void careful_jump(u32 block, abi::SiteKind kind, const TargetOperand& target);
  // These two convert a return address in a register or in memory, in place.
  void convert_to_copy(u32 block, abi::SiteKind kind, const TargetOperand& place);
  void convert_to_original(const TargetOperand& place);
  // Stands for an instruction that adds, subtracts or compares a return address in memory, which stays as it is.
  void compute_with_original(const x86::Operands& operands);

 private:
  x86::Assembler& out() { return writer_.assembler(); }
  void with_operand(x86::Opcode opcode, u8 reg, const TargetOperand& operand);
  void push_below_red_zone(const TargetOperand& target);
  void pop_from_below_red_zone(const TargetOperand& place);
  u32 add_site(u32 block, abi::SiteKind kind, bool has_inline_slot);
  bool gets_inline_slot(u32 block, abi::SiteKind kind, x86::Flags live) const;
  void follow_first_target(u32 block, abi::SiteKind kind, u32 site);

  const Job& job_;
  CodeWriter& writer_;
  FunctionCode& code_;
  Sequences& sequences_;
  Frames& frames_;
};

}  // namespace tally::rewrite
