#include "views/pgo/block_starts.h"

#include "binary/cfg/program.h"
#include "profile/model/query.h"

namespace tally::pgo {

std::unordered_set<u64> bolt_block_starts(const ExportedModule& exported) {
  cfg::Program program(exported.binary->elf());
  cfg::analyse(program);
  std::unordered_set<u64> starts;
  const auto add = [&](u32 block) {
    if (block != cfg::kNone) starts.insert(program.image.base + program.blocks[block].address);
  };
  for (u32 index = 0; index < program.blocks.size(); ++index) {
    const cfg::Block& block = program.blocks[index];
    if (block.is_guess) continue;
    if (block.is_landing_pad || program.functions[block.function].first_block == index) add(index);
    const bool is_conditional = block.flow == x86::Flow::branch || block.flow == x86::Flow::odd_branch;
    if (is_conditional) add(block.next);
    if (is_conditional || block.flow == x86::Flow::jump) add(block.taken);
  }
  for (const cfg::JumpTable& table : program.tables) {
    for (const u32 target : table.targets) add(target);
  }
  for (const Edge& edge : exported.module->edges) {
    if (edge.kind == EdgeKind::jump && edge.indirect && edge.to_module == exported.id &&
        function_at(*exported.module, edge.from) == function_at(*exported.module, edge.to)) {
      starts.insert(edge.to);
    }
  }
  return starts;
}

}  // namespace tally::pgo
