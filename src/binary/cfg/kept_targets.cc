// The copy of a table jump loads its target from a table of the copy's addresses. That is invisible only if the program
// does nothing more with the register. LLVM hoists the load out of a loop, and jumps through the register in each
// round:
//
//     movsxd rbx, [rcx + rdx * 4]
//     add rbx, rcx
//     jmp rbx
//     ...
//     jmp rbx
//
// Such a jump loses its table, and is looked up like any other.
#include <unordered_map>
#include <unordered_set>

#include "base/support/parallel.h"
#include "binary/cfg/dead_registers.h"
#include "binary/cfg/passes.h"

namespace tally::cfg {
namespace {

struct RegisterUse {
  RegisterSet read_first = 0;
  RegisterSet written = 0;
};

// As `xor eax, eax`, `sbb eax, eax` and `or eax, -1` do.
bool ignores_old_value(const x86::Operands& operands) {
  const auto& [to, from] = operands.at;
  if (to.kind != x86::Operand::general_register || !operands.writes(to.reg)) return false;
  return from.is(to.reg) || (operands.operation == x86::Operands::inclusive_or &&
                             from.kind == x86::Operand::immediate && from.value == -1);
}

RegisterUse use_of(const Program& program, const Block& block) {
  RegisterUse use;
  for (const x86::Instruction& instruction : program.instructions_of(block)) {
    if (instruction.has(x86::kPadding)) continue;
    const x86::Operands operands = program.operands_of(instruction);
    if (!ignores_old_value(operands)) use.read_first |= operands.registers_read & ~use.written;
    use.written |= operands.registers_written;
  }
  if (block.is_call()) use.written |= kCallerSaved;
  return use;
}

// For the tables of one function, which often share their targets.
class TargetTracer {
 public:
  explicit TargetTracer(const Program& program) : program_(program) {}

  bool keeps_target(const Block& jump) {
    const x86::Operand target = program_.operands_of(program_.last_of(jump)).at[0];
    if (target.kind != x86::Operand::general_register) return false;
    std::unordered_set<u32> seen;
    std::vector<u32> work;
    const auto go_on_from = [&](const Block& block) {
      program_.for_each_target(block, [&](u32 next) {
        const bool is_callee = program_.is_entry(next) || (block.is_call() && next != block.next);
        if (!is_callee && seen.insert(next).second) work.push_back(next);
      });
    };
    for (go_on_from(jump); !work.empty();) {
      const Block& block = program_.blocks[work.back()];
      const auto [use, is_new] = uses_.try_emplace(work.back());
      if (is_new) use->second = use_of(program_, block);
      work.pop_back();
      if ((use->second.read_first >> target.reg & 1) != 0) return true;
      if ((use->second.written >> target.reg & 1) == 0) go_on_from(block);
    }
    return false;
  }

 private:
  const Program& program_;
  std::unordered_map<u32, RegisterUse> uses_;  // by block
};

}  // namespace

void drop_tables_with_kept_targets(Program& program) {
  std::vector<u8> keeps(program.tables.size());
  parallel_for(program.functions.size(), [&](size_t i) {
    TargetTracer tracer(program);
    for (u32 index = program.functions[i].first_block; index < program.functions[i].end_block; index++) {
      const Block& block = program.blocks[index];
      if (block.table != kNone) keeps[block.table] = tracer.keeps_target(block) ? 1 : 0;
    }
  });
  for (Block& block : program.blocks) {
    if (block.table == kNone || keeps[block.table] == 0) continue;
    program.functions[block.function].live_at_jumps |= block.live_out;
    block.table = kNone;
  }
}

}  // namespace tally::cfg
