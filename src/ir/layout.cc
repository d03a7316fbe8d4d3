#include "ir/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <tuple>

namespace tally::ir {
namespace {

constexpr u64 kFirstAddress = 0x1000;

// Copies with the same key have the same counters.
struct FunctionKey {
  std::string_view symbol;
  std::string_view unit;
  u64 graph_hash = 0;
  std::vector<u32> shape;

  auto operator<=>(const FunctionKey&) const = default;
};

struct SummedFunction {
  const Unit* unit = nullptr;
  const FunctionShape* shape = nullptr;
  std::vector<u64> counters;
};

FunctionKey key_of(const Unit& unit, const FunctionShape& function) {
  FunctionKey key{function.symbol, function.is_local ? unit.source : std::string_view(), function.graph_hash};
  for (const BlockShape& block : function.blocks) {
    for (const std::vector<u32>* numbers : {&block.predecessors, &block.stretches}) {
      key.shape.push_back(numbers->size());
      key.shape.insert(key.shape.end(), numbers->begin(), numbers->end());
    }
  }
  return key;
}

std::map<FunctionKey, SummedFunction> sum_copies(const std::vector<const CountedUnit*>& units) {
  std::map<FunctionKey, SummedFunction> functions;
  for (const CountedUnit* counted : units) {
    auto counter = counted->counters.begin();
    for (const FunctionShape& shape : counted->unit->functions) {
      SummedFunction& sum = functions[key_of(*counted->unit, shape)];
      if (sum.shape == nullptr) sum = {counted->unit, &shape, std::vector<u64>(counters_of(shape))};
      for (u64& value : sum.counters) value += *counter++;
    }
  }
  return functions;
}

// The address of each block, and then the function's end.
std::vector<u64> block_addresses(const FunctionShape& shape, u64 start) {
  std::vector<u64> addresses{start};
  for (const BlockShape& block : shape.blocks) {
    addresses.push_back(std::accumulate(block.stretches.begin(), block.stretches.end(), addresses.back()));
  }
  return addresses;
}

void add_counts(Module& module, ModuleId id, const SummedFunction& function, const std::vector<u64>& addresses) {
  auto counter = function.counters.begin();
  const auto add_edge = [&](u64 from, u64 to, EdgeKind kind) {
    if (*counter > 0)
      module.edges.push_back({.from = from, .to = to, .count = *counter, .to_module = id, .kind = kind});
    return *counter++;
  };
  for (size_t index = 0; index < function.shape->blocks.size(); ++index) {
    const BlockShape& block = function.shape->blocks[index];
    u64 address = addresses[index];
    u64 count = index == 0 ? *counter++ : 0;
    for (const u32 from : block.predecessors) count += add_edge(addresses[from + 1] - 1, address, EdgeKind::jump);
    for (const u32 instructions : block.stretches) {
      if (address != addresses[index]) count = add_edge(address - 1, address, EdgeKind::fall_through);
      if (count > 0) module.add_block(address, count, std::vector<u8>(instructions, 1));
      address += instructions;
    }
  }
}

void add_block_attributes(Module& module, const SummedFunction& function, const std::vector<u64>& addresses) {
  u32 file = ~u32{0};
  for (size_t index = 0; index < function.shape->blocks.size(); ++index) {
    module.attributes.push_back({addresses[index], "block", std::to_string(index)});
    for (const LineChange& change : function.shape->blocks[index].lines) {
      const u64 address = addresses[index] + change.instruction;
      if (change.file != file) module.attributes.push_back({address, "file", function.unit->files[change.file]});
      file = change.file;
      module.attributes.push_back({address, "line", std::to_string(change.line)});
    }
  }
}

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
    if (attribute.key == "file") file = attribute.value;
    if (attribute.key != "line" || blocks.empty()) continue;
    const SourceLine line{file, static_cast<u32>(std::strtoul(attribute.value.c_str(), nullptr, 10))};
    std::vector<SourceLine>& lines = blocks.back().lines;
    if (std::ranges::find(lines, line) == lines.end()) lines.push_back(line);
  }
  return blocks;
}

}  // namespace

Module lay_out(const std::vector<const CountedUnit*>& units, ModuleId id) {
  Module module{.architecture = Architecture::llvm_ir};
  u64 start = kFirstAddress;
  for (const auto& [key, function] : sum_copies(units)) {
    const std::vector<u64> addresses = block_addresses(*function.shape, start);
    module.functions.push_back({start, addresses.back() - start, function.shape->symbol, function.counters[0]});
    module.attributes.push_back({start, "graph", graph_text(key.graph_hash)});
    if (!key.unit.empty()) module.attributes.push_back({start, "unit", std::string(key.unit)});
    add_counts(module, id, function, addresses);
    add_block_attributes(module, function, addresses);
    start = addresses.back();
  }
  return module;
}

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
  for (const Block& stretch : rows_in(module.blocks, &Block::address, function.address, function.size)) {
    if (const auto block = holding(stretch.address); block->address == stretch.address) block->count += stretch.count;
  }
  for (const Edge& edge : rows_in(module.edges, &Edge::from, function.address, function.size)) {
    if (edge.kind != EdgeKind::jump || edge.to - function.address >= function.size) continue;
    holding(edge.from)->successors[holding(edge.to) - blocks.begin()] += edge.count;
  }
  return blocks;
}

}  // namespace tally::ir
