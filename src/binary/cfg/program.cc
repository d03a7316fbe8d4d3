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

std::string_view Program::imported_target(const Block& block) const {
  const bool is_indirect = block.flow == x86::Flow::indirect_call || block.flow == x86::Flow::indirect_jump;
  return is_indirect && last_of(block).has(x86::kRipRelative) ? image.import_at(last_of(block).target())
                                                              : std::string_view();
}

std::string_view Program::callee_name(const Block& block) const {
  if (block.flow != x86::Flow::call && block.flow != x86::Flow::jump) return imported_target(block);
  if (block.taken == kNone || !is_entry(block.taken)) return {};
  const std::string_view name = functions[blocks[block.taken].function].name;
  return name.substr(0, name.find('@'));
}

void analyse(Program& program) {
  discover_instructions(program);
  find_jump_tables(program);
  find_functions(program);
  build_blocks(program);
  trace_stack_use(program);
  find_frame_walks(program);
  find_live_flags(program);
  drop_tables_with_kept_targets(program);
}

}  // namespace tally::cfg
