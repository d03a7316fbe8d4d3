#include "profile/analysis/ir_blocks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace tally::ir {
namespace {

// The rows of a sorted table whose `field` lies in [start, start + size).
template <typename Row>
std::span<const Row> rows_in(const std::vector<Row>& rows, u64 Row::* field, u64 start, u64 size) {
  const auto first = std::ranges::lower_bound(rows, start, {}, field);
  return {first, std::partition_point(first, rows.end(), [&](const Row& row) { return row.*field - start < size; })};
}

std::vector<CountedBlock> uncounted_blocks(const Module& module, const Function& function) {
  std::vector<CountedBlock> blocks;
  std::string_view file;
  for (const Attribute& attribute : rows_in(module.attributes, &Attribute::address, function.address, function.size)) {
    if (attribute.key == "block") blocks.push_back({.address = attribute.address});
    if (attribute.key == "call" && !blocks.empty())
      blocks.back().indirect_calls.push_back({.address = attribute.address});
    if (attribute.key == "file") file = attribute.value;
    if (attribute.key != "line" || blocks.empty()) continue;
    const SourceLine line{file, static_cast<u32>(std::strtoul(attribute.value.c_str(), nullptr, 10))};
    std::vector<SourceLine>& lines = blocks.back().lines;
    if (std::ranges::find(lines, line) == lines.end()) lines.push_back(line);
  }
  return blocks;
}

}  // namespace

std::string graph_text(u64 graph_hash) { return fmt::format("{:016x}", graph_hash); }

FunctionIdentity identity_of(const Module& module, const Function& function) {
  FunctionIdentity identity;
  for (const Attribute& attribute : rows_in(module.attributes, &Attribute::address, function.address, 1)) {
    if (attribute.key == "graph") identity.graph = attribute.value;
    if (attribute.key == "unit") identity.unit = attribute.value;
  }
  return identity;
}

std::vector<CountedBlock> blocks_of(const Module& module, const Function& function) {
  std::vector<CountedBlock> blocks = uncounted_blocks(module, function);
  if (blocks.empty() || blocks[0].address != function.address) return {};
  const auto holding = [&](u64 address) {
    return std::ranges::upper_bound(blocks, address, {}, &CountedBlock::address) - 1;
  };
  for (const Block& segment : rows_in(module.blocks, &Block::address, function.address, function.size)) {
    const auto block = holding(segment.address);
    if (block->address == segment.address) block->count += segment.count;
    for (IndirectCall& call : block->indirect_calls) {
      if (call.address - segment.address < segment.instructions) call.count += segment.count;
    }
  }
  for (const Edge& edge : rows_in(module.edges, &Edge::from, function.address, function.size)) {
    for (IndirectCall& call : holding(edge.from)->indirect_calls) {
      if (edge.kind == EdgeKind::call && call.address == edge.from)
        call.targets[{edge.to_module, edge.to}] += edge.count;
    }
    if (edge.kind != EdgeKind::jump || edge.to - function.address >= function.size) continue;
    holding(edge.from)->successors[holding(edge.to) - blocks.begin()] += edge.count;
  }
  return blocks;
}

}  // namespace tally::ir
