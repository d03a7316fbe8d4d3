// The code that feeds the cache model. It deals with the usual events in line, and calls
// runtime/simulate.S for the others. abi::ModelWindow has the tables that it reads.
#pragma once

#include "binary/cfg/dead_registers.h"
#include "binary/x86/accesses.h"
#include "native/abi/metrics.h"
#include "native/rewrite/lookups.h"

namespace tally::rewrite {

// Where a probe goes.
struct ProbePlace {
  u32 block = 0;
  u32 instruction = 0;  // that it is about
  x86::Flags live = 0;
  cfg::RegisterSet dead = 0;
};

class ModelProbes {
 public:
  ModelProbes(const Job& job, CodeWriter& writer, Sequences& sequences)
      : job_(job), style_(job.options.style), writer_(writer), sequences_(sequences) {}

  // In a large module, code that earlier runs did not use always makes the call, which is shorter.
  bool is_in_line(u32 block) const;

  // `line` is numbered from the start of the image.
  void fetch(const ProbePlace& place, u32 line);
  // `target` is what a RIP-relative address points to.
  void access(const ProbePlace& place, const x86::MemoryAccess& access, u32 target);
  void repeated(const ProbePlace& place, const x86::RepeatedAccess& access);
  void vector(const ProbePlace& place, const x86::VectorAccess& access);
  // On one of the two edges of the branch at `address`.
  void branch(const ProbePlace& place, u32 address, bool is_taken);
  void indirect_branch(const ProbePlace& place, u32 address, const TargetOperand& target);

 private:
  x86::Assembler& out() { return writer_.assembler(); }
  template <size_t kCount, typename Write>
  void with_registers(const ProbePlace& place, const Write& write);
  template <typename Write>
  void with_flags_kept(bool are_live, const Write& write);
  void load_address(x86::Register to, x86::Memory address, u32 target);
  void note_use(u32 block, x86::Register scratch, x86::Memory entry);
  template <typename Push>
  void call_model(abi::ModelEvent event, const Push& push_value);
  // Jumps to a stub that runs `write`, and that comes back to the label that is returned.
  Label divert(x86::Condition condition, u32 block, std::function<void()> write);

  const Job& job_;
  const Style& style_;
  CodeWriter& writer_;
  Sequences& sequences_;
  u32 clocked_block_ = cfg::kNone;  // the block whose probes note_use() is numbering
  i32 uses_in_block_ = 0;
};

}  // namespace tally::rewrite
