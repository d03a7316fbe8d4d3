// The fixed instruction sequences that the copy is made of, besides the program's own instructions.
//
// None of them takes a register for granted, and none keeps a value where a signal handler could overwrite it: what is
// saved goes on the stack, below the red zone unless that is known to be unused. Each starts with an instruction of at
// least five bytes, so that the runtime can write a jump over it while threads run; see runtime/retire.cc.
#pragma once

#include "native/rewrite/code_writer.h"

namespace tally::rewrite {

class Sequences {
 public:
  Sequences(const Job& job, const cfg::Function& function, CodeWriter& writer, FunctionCode& code)
      : job_(job), function_(function), writer_(writer), code_(code) {}

  // These two keep the flags in `live`. `dead` is a register that may be overwritten, if one is known.
  void count(u32 counter, x86::Flags live);
  void charge(i32 instructions, x86::Flags live, x86::Register dead);
  // Uses rcx and r11, which a system call overwrites, and not the stack, which an exiting thread may have unmapped.
  void charge_around_syscall(i32 instructions);

  void set_byte(u32 gs_offset, u8 value);
  // A word of the program's, by its original address.
  void set_variable(u32 address, u32 value);
  void long_no_op();
  // Before a call: faults now, while all registers are the program's, if the word cannot be read.
  void touch(const x86::Memory& word);
  void push_original(u32 address);
  // Makes the return address on top of the stack the original one.
  void swap_return(u32 address);

  // Calls a routine that steps back over the red zone itself, with `argument` pushed if there is one.
  void call_routine(abi::Routine routine, std::optional<x86::Reference> argument = std::nullopt);
  void jump_to(abi::Routine routine);
  void request(u8 kind, u32 argument = 0);

  // Notes the system call in the window, and lets the runtime see it if it wants to. The number may not be known.
  void before_syscall(std::optional<u64> number);
  void after_syscall();

  // Checks index and table, and counts the entry. Goes to `otherwise` if either is not as foreseen.
  void commit_to_table(u32 block, Label otherwise);
  void load_from_shadow(const cfg::JumpTable& table, u32 table_index);

  void with_gs(x86::Opcode opcode, u8 reg, x86::Reference place, x86::Memory memory = {});
  void increment(x86::Reference place, x86::Memory memory = {}, x86::Flags live = 0);
  bool is_red_zone_live() const { return function_.uses_red_zone || function_.switches_stack; }

 private:
  x86::Assembler& out() { return writer_.assembler(); }
  template <typename Write>
  void with_flags_saved(const Write& write);
  template <typename Write>
  void if_hooked(u32 table, const Write& write);
  void add_to_sums(i32 instructions, x86::Register scratch);

  const Job& job_;
  const cfg::Function& function_;
  CodeWriter& writer_;
  FunctionCode& code_;
};

inline x86::Reference routine(abi::Routine which) { return {kRoutine, static_cast<u32>(which)}; }

}  // namespace tally::rewrite
