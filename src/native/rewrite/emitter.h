// Generates the copy of one function. emit_blocks.cc writes the bodies, emit_exits.cc the ways out of them, and
// emit_model.cc what --simulate adds to both.
#pragma once

#include "native/rewrite/lookups.h"
#include "native/rewrite/model_probes.h"

namespace tally::rewrite {

class Emitter {
 public:
  Emitter(Job& job, u32 function);

  void run();

 private:
  struct Labels {
    Label called;  // before the entry's counter
    Label body;
    u32 called_position = 0;
    u32 body_position = 0;
  };

  x86::Assembler& out() { return writer_.assembler(); }
  Labels& labels(u32 block) { return labels_[block - function_.first_block]; }
  Place place_of(u32 block) const { return plan_.details[block].is_out_of_line ? Place::side : Place::main; }
  plan::Steps steps(u32 block) const;

  // Runs `write`, and lists its code as one piece of the body.
  template <typename Write>
  void piece(u8 kind, const char* reason, const Write& write, std::optional<u32> original = std::nullopt) {
    const u32 start = out().position();
    writer_.note(reason, original);
    write();
    code_.pieces.push_back(kind);
    code_.pieces.push_back(static_cast<u8>(out().position() - start));
  }
  template <typename Write>
  void replace(const x86::Instruction& instruction, const char* reason, const Write& write) {
    piece(abi::kReplaced + instruction.length, reason, write, instruction.address);
  }

  void emit_blocks(Place place);
  void align_loop(u32 block, u32 previous);
  void emit_entry(u32 block);
  void emit_body(u32 block);
  void emit_entry_hooks();
  void emit_pivot(u32 block);
  x86::Register dead_register(u32 from, u32 block, u32 instruction) const;
  void emit_preparations(u32 block, const x86::Instruction& instruction);
  void emit_instruction(const x86::Instruction& instruction);
  void copy(const x86::Instruction& instruction);
  void emit_door(u32 block);
  void record_addresses();

  void emit_exit(u32 block);
  void emit_jump(u32 block, const x86::Instruction& jump);
  void emit_branch(u32 block, const x86::Instruction& branch);
  void emit_odd_branch(u32 block, const x86::Instruction& branch);
  bool goes_past_stub(u32 block) const;
  const cfg::Function& callee_of(const cfg::Block& call) const;
  void emit_call(u32 block, const x86::Instruction& call);
  void emit_syscall(u32 block, const x86::Instruction& syscall);
  void emit_indirect_jump(u32 block, const x86::Instruction& jump);
  void emit_table_jump(u32 block);
  void emit_return(u32 block, const x86::Instruction& ret);
  void emit_transfer(u32 block, abi::SiteKind kind, const TargetOperand& target);
  TargetOperand target_of(const x86::Instruction& instruction) const;

  // An edge's role is kCountsTaken or kCountsNext.
  bool has_code(u32 block, abi::BlockFlag role) const;
  void emit_edge(u32 block, abi::BlockFlag role, bool may_fall_through);
  void charge_edge(u32 block, abi::BlockFlag role, i32 step);
  void prepare_tail_call(u32 block, abi::BlockFlag role, i32 step);
  void go(x86::Condition condition, u32 block, abi::BlockFlag role, bool may_fall_through);

  bool simulates() const { return job_.options.style.simulates(); }
  cfg::RegisterSet registers_for_probe(u32 from, u32 block, u32 instruction) const;
  void emit_fetches(u32 block);
  void emit_accesses(u32 block, u32 index);
  void emit_branch_outcome(u32 block, bool is_taken, u32 target);

  Job& job_;
  const cfg::Program& program_;
  const plan::Plan& plan_;
  const cfg::Function& function_;
  FunctionCode& code_;
  CodeWriter writer_;
  Sequences sequences_;
  Frames frames_;
  Lookups lookups_;
  ModelProbes probes_;
  std::vector<Labels> labels_;
  u32 following_ = cfg::kNone;  // the block that control runs into from the end of the current one
  bool opens_libraries_;
  bool has_client_requests_ = false;  // which read registers that no instruction does
};

}  // namespace tally::rewrite
