// Where the probes of the cache model go in a block.
#include "binary/cfg/passes.h"
#include "native/rewrite/emitter.h"

namespace tally::rewrite {

cfg::RegisterSet Emitter::registers_for_probe(u32 from, u32 block, u32 instruction) const {
  constexpr int kShortLook = 4;
  if (!probes_.is_in_line(from) || block == cfg::kNone || has_client_requests_) return 0;
  return cfg::dead_registers_at(program_, block, instruction, plan_.runs_often(from) ? cfg::kLookAhead : kShortLook);
}

// All of a block's lines are fetched where its counter is, since the flags are dead there.
void Emitter::emit_fetches(u32 block) {
  const cfg::Block& source = program_.blocks[block];
  const plan::BlockPlan& details = plan_.details[block];
  const int bits = job_.options.style.fetch_line_bits;
  const bool is_only_run_into =
      block > function_.first_block && program_.blocks[block - 1].next == block &&
      !program_.blocks[block - 1].is_call() && !source.is_landing_pad &&
      !program_.marks.has(source.address, cfg::kCalled | cfg::kJumpedTo | cfg::kAddressTaken | cfg::kInTable);
  u32 line = is_only_run_into ? ((source.address - 1) >> bits) + 1 : source.address >> bits;
  if (line > (program_.last_of(source).end() - 1) >> bits) return;
  const cfg::RegisterSet dead = registers_for_probe(block, block, details.pivot);
  for (u32 i = 0; i < source.length; i++) {
    for (; line <= (program_.instructions[source.first + i].end() - 1) >> bits; line++) {
      piece(abi::kInserted, "models the fetch of a line of code",
            [&] { probes_.fetch({block, i, details.pivot_flags, dead}, line); });
    }
  }
}

void Emitter::emit_accesses(u32 block, u32 index) {
  const cfg::Block& source = program_.blocks[block];
  const std::span code = program_.instructions_of(source);
  const x86::Instruction& instruction = code[index];
  const x86::Accesses accesses = x86::accesses_of(program_.bytes_of(instruction));
  const auto list = [&](u32 address, u8 kind) {
    code_.accesses.push_back({address, static_cast<abi::Access::Kind>(kind)});
  };
  const auto probe = [&](const auto& write) { piece(abi::kInserted, "models an access or a branch", write); };
  const bool is_table = source.table != cfg::kNone && source.first + index == program_.tables[source.table].load;
  const bool is_indirect = instruction.flow == x86::Flow::indirect_jump || instruction.flow == x86::Flow::indirect_call;

  ProbePlace place{block, index, source.live_out};
  for (size_t i = code.size(); i-- > index && (is_table || is_indirect || !accesses.single.empty());) {
    place.live = cfg::live_before(code[i], place.live);
  }
  if (!accesses.single.empty()) place.dead = registers_for_probe(block, block, index);
  for (const x86::MemoryAccess& access : accesses.single) {
    list(instruction.address, access.kind);
    probe([&] { probes_.access(place, access, instruction.target()); });
  }
  if (accesses.repeated) probe([&] { probes_.repeated(place, *accesses.repeated); });
  if (accesses.vector) probe([&] { probes_.vector(place, *accesses.vector); });
  if (instruction.flow == x86::Flow::branch || instruction.flow == x86::Flow::odd_branch) {
    list(instruction.address, abi::Access::conditional_branch);
  }
  if (!is_table && !is_indirect) return;
  // The index into a table stands for the target.
  const TargetOperand target =
      is_table ? TargetOperand{TargetOperand::in_register, program_.tables[source.table].operand.index}
               : target_of(instruction);
  place.instruction = source.length - 1;
  list(code.back().address, abi::Access::indirect_branch);
  probe([&] { probes_.indirect_branch(place, code.back().address, target); });
}

void Emitter::emit_branch_outcome(u32 block, bool is_taken, u32 target) {
  const cfg::Block& source = program_.blocks[block];
  writer_.note("models the branch's prediction");
  probes_.branch({block, source.length - 1U, target == cfg::kNone ? x86::kAllFlags : program_.blocks[target].live_in,
                  registers_for_probe(block, target, 0)},
                 program_.last_of(source).address, is_taken);
}

}  // namespace tally::rewrite
