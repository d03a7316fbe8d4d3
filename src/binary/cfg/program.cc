#include "binary/cfg/program.h"

#include <algorithm>

#include "binary/cfg/passes.h"

namespace tally::cfg {
namespace {

template <typename Row>
u32 index_at(const std::vector<Row>& rows, u32 address) {
  const auto found = std::ranges::lower_bound(rows, address, {}, &Row::address);
  return found != rows.end() && found->address == address ? static_cast<u32>(found - rows.begin()) : kNone;
}

}  // namespace

u32 Program::instruction_at(u32 address) const { return index_at(instructions, address); }

u32 Program::block_at(u32 address) const { return index_at(blocks, address); }

void analyse(Program& program) {
  discover_instructions(program);
  find_jump_tables(program);
  find_functions(program);
  build_blocks(program);
  trace_stack_use(program);
  find_live_flags(program);
}

}  // namespace tally::cfg
