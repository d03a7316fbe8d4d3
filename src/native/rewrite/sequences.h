// The fixed instruction sequences that the copy is made of, besides the program's own instructions.
//
// None of them takes a register for granted, and none keeps a value where a signal handler could overwrite it: what is
// saved goes on the stack, below the red zone unless that is known to be unused.
#pragma once

#include "native/rewrite/code_writer.h"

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

class Sequences {
 public:
  Sequences(const Job& job, CodeWriter& writer, FunctionCode& code) : job_(job), writer_(writer), code_(code) {}

  // Increments a counter, advances the clock, or both, and keeps the flags in `live`.
  void count(std::optional<u32> counter, i32 clock_step, x86::Flags live);
  void set_byte(u32 gs_offset, u8 value);
  void note_stack_switch();
  void push_original(u32 address);
  // Makes the return address on top of the stack the original one.
  void swap_return(u32 address);

  // Stands for `ret` where return addresses are the original ones.
  void swapped_return(x86::Flags live);

  // Calls a routine that steps back over the red zone itself, with `argument` pushed if there is one.
  void call_routine(abi::Routine routine, std::optional<x86::Reference> argument = std::nullopt);
  void jump_to(abi::Routine routine);
  void request(u8 kind, u32 argument = 0);

  // The red zone must be dead. A call's second return point goes on at `returned`.
  void quick_transfer(u32 block, abi::SiteKind kind, const TargetOperand& target, x86::Flags live, Label returned = {});
  void careful_jump(u32 block, abi::SiteKind kind, const TargetOperand& target);
  // Converts the address in a register or in memory, in place.
  void convert(u32 block, abi::SiteKind kind, const TargetOperand& place);

  // Room among the sites, for the function's own use. Returns a site's number.
  u32 reserve_in_area(u32 block, u32 size);

  // Checks index and table, and counts the entry. Goes to `otherwise` if either is not as foreseen.
  void commit_to_table(u32 block, Label otherwise);
  void load_from_shadow(const cfg::JumpTable& table, u32 table_index);

 private:
  x86::Assembler& out() { return writer_.assembler(); }
  void with_gs(x86::Opcode opcode, u8 reg, x86::Reference place, x86::Memory memory = {});
  void increment(x86::Reference place, x86::Memory memory = {}, x86::Flags live = 0);
  void with_operand(x86::Opcode opcode, u8 reg, const TargetOperand& operand);
  void push_site_and_call(u32 block, abi::SiteKind kind, const TargetOperand& target, abi::Routine routine);
  u32 add_site(u32 block, abi::SiteKind kind, bool has_inline_slot);

  const Job& job_;
  CodeWriter& writer_;
  FunctionCode& code_;
};

}  // namespace tally::rewrite
