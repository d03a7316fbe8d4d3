#include "native/solve/graph_check.h"

#include <algorithm>

#include "base/support/compress.h"
#include "base/support/hash.h"
#include "native/abi/layout.h"
#include "native/solve/unit_solver.h"

namespace tally::solve {
namespace {

using abi::Graph;

template <typename Row>
bool lies_within(Bytes bytes, const abi::Array<Row>& array) {
  const u64 begin = static_cast<u64>(reinterpret_cast<const u8*>(&array) - bytes.data()) + array.distance;
  return begin % alignof(Row) == 0 && begin + u64{array.size} * sizeof(Row) <= bytes.size();
}

template <typename Row, typename Test>
bool all(const abi::Array<Row>& array, const Test& test) {
  return std::all_of(array.begin(), array.end(), test);
}

bool has_sound_pieces(const Graph& graph, const abi::Block& block) {
  u64 at = block.pieces;
  for (u32 remaining = block.instructions; remaining > 0;) {
    if (at >= graph.pieces.size) return false;
    const u8 piece = graph.pieces[at];
    remaining -= piece < abi::kInserted && piece % abi::kReplaced != 0 ? 1 : 0;
    at += piece < abi::kReplaced ? 1 : 2;
  }
  return block.instructions > 0 && at <= graph.pieces.size;
}

bool has_sound_links(const Graph& graph, const abi::Block& block, u32 unit) {
  const auto is_sound = [&](abi::Link link, u32 target) {
    if (link == abi::Link::none || link == abi::Link::far) return true;
    return target < graph.blocks.size &&
           (link == abi::Link::entry || graph.functions[graph.function_of(target)].unit == unit);
  };
  return is_sound(block.taken_link, block.taken) && is_sound(block.next_link, block.next) &&
         (block.exit != abi::Exit::table || block.taken < graph.tables.size);
}

bool has_sound_functions(const Graph& graph) {
  for (u32 i = 0; i < graph.functions.size; i++) {
    const abi::Function& function = graph.functions[i];
    const bool is_in_order = i == 0 ? function.first_block == 0 : graph.functions[i - 1].address < function.address;
    if (!is_in_order || function.first_block >= graph.end_block(i) || function.name >= graph.text.size) return false;
  }
  for (u32 i = 0; i < graph.functions.size; i++) {
    for (u32 block = graph.functions[i].first_block; block < graph.end_block(i); block++) {
      if (!has_sound_pieces(graph, graph.blocks[block]) ||
          !has_sound_links(graph, graph.blocks[block], graph.functions[i].unit))
        return false;
    }
  }
  return true;
}

// Every function is a member of its own unit once, in order.
bool has_sound_members(const Graph& graph) {
  u32 next_member = 0;
  for (u32 index = 0; index < graph.units.size; index++) {
    const abi::Unit& unit = graph.units[index];
    if (unit.first_member != next_member || unit.members > graph.members.size - next_member) return false;
    for (u32 blocks = 0; next_member < unit.first_member + unit.members; next_member++) {
      const u32 function = graph.members[next_member];
      if (function >= graph.functions.size || (blocks != 0 && function <= graph.members[next_member - 1])) return false;
      if (graph.functions[function].unit != index || graph.functions[function].blocks_before != blocks) return false;
      blocks += graph.end_block(function) - graph.functions[function].first_block;
    }
  }
  return next_member == graph.functions.size;
}

bool has_sound_counters(const Graph& graph) {
  u64 next = 0;
  for (const int hot : {1, 0}) {
    for (const abi::Unit& unit : graph.units) {
      u64 needed = 0;
      for_each_block(graph, unit, [&](u32 index, u32) {
        const abi::Block& block = graph.blocks[index];
        if (block.has(abi::kIsHot) != (hot != 0)) return;
        needed += abi::counters_before(block, abi::kHasEntryEdge) +
                  (block.exit == abi::Exit::table ? u64{graph.tables[block.taken].size} : 0);
      });
      if (unit.first_counter[hot] != next || unit.counters[hot] != needed) return false;
      next += needed;
    }
  }
  return next == graph.counters && next <= TALLY_HEAP / sizeof(u64);
}

bool is_sound_graph(Bytes bytes) {
  if (bytes.size() < sizeof(Graph)) return false;
  const auto& graph = *reinterpret_cast<const Graph*>(bytes.data());
  const auto all_within = [&](const auto&... arrays) { return (lies_within(bytes, arrays) && ...); };
  const auto is_block = [&](u32 block) { return block < graph.blocks.size; };
  const auto names_block = [&](const auto& row) { return is_block(row.block); };
  const auto is_function = [&](u32 function) { return function < graph.functions.size; };
  const auto has_targets = [&](const abi::Table& table) {
    return u64{table.first_target} + table.size <= graph.table_targets.size;
  };
  return all_within(graph.blocks, graph.pieces, graph.spans, graph.functions, graph.units, graph.members, graph.tables,
                    graph.table_targets, graph.sites, graph.potentials, graph.unpatched, graph.text,
                    graph.function_flags, graph.left_out, graph.accesses) &&
         graph.functions.size > 0 && graph.spans.size > 0 && graph.text.size > 0 && graph.text.end()[-1] == '\0' &&
         std::max({graph.path, graph.build_id, graph.content_hash, graph.code_hash}) < graph.text.size &&
         all(graph.spans, names_block) && all(graph.sites, names_block) && all(graph.table_targets, is_block) &&
         all(graph.unpatched, is_function) && all(graph.tables, has_targets) && has_sound_functions(graph) &&
         has_sound_members(graph) && has_sound_counters(graph);
}

}  // namespace

std::vector<u8> unpack_graph(Bytes packed, const abi::ModuleKey& key, const std::string& name) {
  constexpr u64 kMaxSize = u64{2} << 30;
  constexpr u64 kMaxCompression = 256;
  std::vector<u8> bytes = decompress(packed, std::min(kMaxSize, kMaxCompression * packed.size()), name);
  if (hash64(bytes) != key.words[0]) fail_damaged(name);
  return bytes;
}

std::shared_ptr<const abi::Graph> checked_graph(std::vector<u8> bytes, const std::string& name) {
  if (!is_sound_graph(bytes)) fail_damaged(name);
  const auto owner = std::make_shared<std::vector<u8>>(std::move(bytes));
  return {owner, reinterpret_cast<const Graph*>(owner->data())};
}

}  // namespace tally::solve
