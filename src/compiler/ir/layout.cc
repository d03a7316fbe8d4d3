#include "compiler/ir/layout.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "profile/analysis/ir_blocks.h"

namespace tally::ir {
namespace {

constexpr u64 kFirstAddress = 0x1000;

// Several units may each have a copy of an inline function. Copies with the same key have the same counters.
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
  std::vector<u64> addresses;  // of each block, and then of the function's end
};

FunctionKey key_of(const Unit& unit, const FunctionShape& function) {
  FunctionKey key{function.symbol, function.is_local ? unit.source : std::string_view(), function.graph_hash};
  for (const BlockShape& block : function.blocks) {
    for (const std::vector<u32>* numbers : {&block.predecessors, &block.segments, &block.indirect_calls}) {
      key.shape.push_back(numbers->size());
      key.shape.insert(key.shape.end(), numbers->begin(), numbers->end());
    }
  }
  return key;
}

std::map<FunctionKey, SummedFunction> sum_copies(const std::vector<CountedUnit*>& units) {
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

std::vector<u64> block_addresses(const FunctionShape& shape, u64 start) {
  std::vector<u64> addresses{start};
  for (const BlockShape& block : shape.blocks) {
    addresses.push_back(std::accumulate(block.segments.begin(), block.segments.end(), addresses.back()));
  }
  return addresses;
}

void add_counts(Module& module, ModuleId id, const SummedFunction& function) {
  const std::vector<u64>& addresses = function.addresses;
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
    for (const u32 instructions : block.segments) {
      if (address != addresses[index]) count = add_edge(address - 1, address, EdgeKind::fall_through);
      if (count > 0) module.add_block(address, count, std::vector<u8>(instructions, 1));
      address += instructions;
    }
  }
}

void add_block_attributes(Module& module, const SummedFunction& function) {
  const std::vector<u64>& addresses = function.addresses;
  u32 file = ~u32{0};
  for (size_t index = 0; index < function.shape->blocks.size(); ++index) {
    module.attributes.push_back({addresses[index], "block", std::to_string(index)});
    for (const u32 call : function.shape->blocks[index].indirect_calls)
      module.attributes.push_back({addresses[index] + call, "call", ""});
    for (const LineChange& change : function.shape->blocks[index].lines) {
      const u64 address = addresses[index] + change.instruction;
      if (change.file != file) module.attributes.push_back({address, "file", function.unit->files[change.file]});
      file = change.file;
      module.attributes.push_back({address, "line", std::to_string(change.line)});
    }
  }
}

void note_addresses(CountedUnit& counted, const std::map<FunctionKey, SummedFunction>& functions) {
  for (const FunctionShape& shape : counted.unit->functions) {
    const std::vector<u64>& addresses = functions.at(key_of(*counted.unit, shape)).addresses;
    counted.function_addresses.push_back(addresses[0]);
    for (size_t index = 0; index < shape.blocks.size(); ++index) {
      for (const u32 call : shape.blocks[index].indirect_calls)
        counted.call_addresses.push_back(addresses[index] + call);
    }
  }
}

}  // namespace

Module lay_out(const std::vector<CountedUnit*>& units, ModuleId id) {
  Module module{.architecture = Architecture::llvm_ir};
  u64 start = kFirstAddress;
  std::map<FunctionKey, SummedFunction> functions = sum_copies(units);
  for (auto& [key, function] : functions) {
    function.addresses = block_addresses(*function.shape, start);
    module.functions.push_back(
        {start, function.addresses.back() - start, function.shape->symbol, function.counters[0]});
    module.attributes.push_back({start, "graph", graph_text(key.graph_hash)});
    if (!key.unit.empty()) module.attributes.push_back({start, "unit", std::string(key.unit)});
    add_counts(module, id, function);
    add_block_attributes(module, function);
    start = function.addresses.back();
  }
  for (CountedUnit* counted : units) note_addresses(*counted, functions);
  return module;
}

}  // namespace tally::ir
