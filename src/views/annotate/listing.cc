#include "views/annotate/listing.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/support/error.h"
#include "base/support/greatest_first.h"
#include "base/support/phrases.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/demangle.h"
#include "profile/names/names.h"
#include "views/annotate/flow_graph.h"

namespace tally::annotate {
namespace {

using disasm::Flow;
using disasm::Instruction;

struct Executed {
  u64 count = 0;
  u64 went_on = 0;  // within a block; from its end, an edge says so
  u32 length = 0;
};

u64 next_function_after(const Module& module, u64 address) {
  const auto next = std::ranges::upper_bound(module.functions, address, {}, &Function::address);
  return next != module.functions.end() ? next->address : ~u64{0};
}

std::map<u64, Executed> executed_instructions(const Module& module, const Function& function) {
  std::map<u64, Executed> executed;
  if (function_starting_at(module, function.address) == nullptr) return executed;
  const u64 limit = next_function_after(module, function.address);
  auto block = std::ranges::lower_bound(module.blocks, function.address, {}, &Block::address);
  for (; block != module.blocks.end() && block->address < limit; ++block) {
    u64 address = block->address;
    const std::span<const u8> lengths = module.lengths_of(*block);
    for (const u8& length : lengths) {
      Executed& instruction = executed[address];
      instruction.length = length;
      add_to(instruction.count, block->count);
      if (&length != &lengths.back()) add_to(instruction.went_on, block->count);
      address += length;
    }
  }
  return executed;
}

u64 stated_end(const Function& function, const symbols::Binary& binary) {
  if (function.size != 0) return saturating_sum(function.address, function.size);
  const symbols::NamedRange* named = binary.symbols().function_at(function.address);
  if (named != nullptr && named->address == function.address) return named->address + named->size;
  return std::max(function.address, binary.unwind_info().entry_at(function.address).end);
}

Instruction data_at(u64 address, Bytes bytes) {
  bytes = bytes.first(bytes.size() >= 4 && address % 4 == 0 ? 4 : (bytes.size() >= 2 && address % 2 == 0 ? 2 : 1));
  u32 value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return {.address = address,
          .length = static_cast<u32>(bytes.size()),
          .mnemonic = fmt::format(".{}byte", bytes.size() == 1 ? "" : std::to_string(bytes.size())),
          .operands = fmt::format("{:#0{}x}", value, 2 + 2 * bytes.size()),
          .flow = Flow::stop};
}

// Bytes that never ran may be data. `code` ends at the next instruction that did run, so that decoding cannot overrun
// it.
Row decode_unexecuted(const Listing& listing, u64 address, Bytes code) {
  u64 data_size = listing.binary->symbols().end_of_data_in_code(address) - address;
  if (data_size == 0) {
    if (auto instruction = listing.disassembler->decode(code, address)) return {.instruction = std::move(*instruction)};
    data_size = listing.disassembler->alignment();
  }
  return {.instruction = data_at(address, code.first(std::min(data_size, code.size()))), .is_data = true};
}

Row decode_executed(const Listing& listing, u64 address, const Executed& executed) {
  std::optional<Instruction> instruction =
      listing.disassembler->decode(listing.binary->elf().loaded_from(address), address);
  if (!instruction || instruction->length != executed.length) {
    instruction = {.address = address, .length = executed.length, .mnemonic = "(unknown)"};
  }
  return {.instruction = std::move(*instruction), .count = executed.count, .went_on = executed.went_on};
}

// A linear sweep, kept in step by the instructions that ran. Those may overlap, as after a jump over a `lock` prefix.
void decode_rows(Listing& listing, const Module& module) {
  const u64 start = listing.function.address;
  const u64 end = std::min(stated_end(listing.function, *listing.binary), next_function_after(module, start));
  listing.has_stated_size = end > start;
  u64 address = start;
  const auto sweep_to = [&](u64 limit) {
    while (address < limit) {
      const Bytes code = listing.binary->elf().loaded_from(address);
      if (code.empty()) return;
      listing.rows.push_back(decode_unexecuted(listing, address, code.first(std::min(code.size(), limit - address))));
      address += listing.rows.back().instruction.length;
    }
  };
  for (const auto& [at, executed] : executed_instructions(module, listing.function)) {
    add_to(listing.instructions, executed.count);
    if (!listing.has_counts) continue;
    sweep_to(std::min(at, end));
    listing.rows.push_back(decode_executed(listing, at, executed));
    address = std::max(address, at + executed.length);
  }
  sweep_to(end);
  listing.size = address - start;
}

void add_destinations(Row& row, const Module& module, ModuleId id) {
  for (const Edge& edge : std::ranges::equal_range(module.edges, row.instruction.address, {}, &Edge::from)) {
    add_to(edge.kind == EdgeKind::fall_through ? row.went_on : row.taken, edge.count);
    if (edge.kind != EdgeKind::fall_through) row.destinations.push_back({edge.to_module, edge.to, edge.count});
  }
  if (row.instruction.flow == Flow::ret) row.taken = row.count - std::min(row.went_on, row.count);  // it has no edge
  sort_greatest_first(row.destinations, &Destination::count);
  if (row.destinations.empty() && row.instruction.target) row.destinations.push_back({id, *row.instruction.target});
}

std::string with_offset(const std::string& name, u64 offset) {
  return offset == 0 ? name : fmt::format("{}+{:#x}", name, offset);
}

std::string name_of_data(const symbols::Binary& binary, u64 address) {
  if (const std::string_view import = binary.symbols().import_at(address); !import.empty()) {
    return demangle(import) + "@got";
  }
  const symbols::NamedRange* named = binary.symbols().variable_at(address);
  if (named == nullptr) named = binary.symbols().function_at(address);
  if (named == nullptr) return fmt::format("{:#x}", address);
  return with_offset(demangle(named->symbol), address - named->address);
}

// A PLT stub jumps through a slot that the loader fills, perhaps after an `endbr64`.
std::string_view import_behind_stub(const symbols::Binary& binary, disasm::Disassembler& disassembler, u64 address) {
  if (binary.elf().header().e_machine != EM_X86_64) return {};
  std::optional<Instruction> first = disassembler.decode(binary.elf().loaded_from(address), address);
  if (first && first->mnemonic == "endbr64") {
    first = disassembler.decode(binary.elf().loaded_from(address + first->length), address + first->length);
  }
  return first && first->flow == Flow::jump && first->reference ? binary.symbols().import_at(*first->reference) : "";
}

}  // namespace

const Row* Listing::row_at(u64 address) const {
  const auto row = std::ranges::lower_bound(rows, address, {}, [](const Row& r) { return r.instruction.address; });
  return row != rows.end() && row->instruction.address == address && !row->is_data ? &*row : nullptr;
}

Listing Lister::list(ModuleId module, const Function& function) {
  Listing listing{module, function, &binaries_.require(module), &disassembler_for(module)};
  listing.has_counts = profile_.runs > 0 && !has_gap(profile_, GapKind::functions_only);
  decode_rows(listing, profile_.modules[module]);
  add_metrics(listing);
  const symbols::DebugInfo& debug_info = binaries_.debug_info(module);
  for (Row& row : listing.rows) {
    if (row.is_data) continue;
    add_destinations(row, profile_.modules[module], module);
    row.frames = debug_info.frames_at(row.instruction.address);
    std::ranges::reverse(row.frames);
  }
  add_call_costs(listing);
  build_flow_graph(listing);
  name_operands(listing);
  return listing;
}

void Lister::add_call_costs(Listing& listing) {
  if (!listing.has_counts || !has_stacks(profile_)) return;
  const std::vector<Metric> metrics = metrics_of(profile_);
  auto metric = std::ranges::find(metrics, metric_, &Metric::name);
  if (metric == metrics.end() || metric->is_per_function) metric = metrics.begin();
  if (!line_costs_) line_costs_.emplace(positions_, *metric, functions_);
  listing.line_costs = &*line_costs_;
  listing.call_metric = metric->name;
  for (Row& row : listing.rows) row.with_calls = line_costs_->of_call({listing.module, row.instruction.address});
}

void Lister::add_metrics(Listing& listing) {
  const Module& module = profile_.modules[listing.module];
  if (function_starting_at(module, listing.function.address) == nullptr) return;
  for (const Metric& metric : metrics_of(profile_)) {
    if (metric.name == kInstructions || metric.name == kCalls) continue;
    const auto [entry, is_new] = values_.try_emplace({listing.module, metric.name});
    if (is_new) entry->second = address_values(module, metric.name);
    const auto from = [&all = entry->second](u64 address) {
      return std::ranges::lower_bound(all, address, {}, &Series::Row::place);
    };
    const std::span values(from(listing.function.address), from(next_function_after(module, listing.function.address)));
    if (values.empty()) continue;

    const bool has_column = !metric.is_per_function && listing.has_counts && !listing.rows.empty();
    if (has_column && metric.name == metric_) listing.chosen_metric = listing.metrics.size();
    MetricTotal& sum = (has_column ? listing.metrics : listing.function_metrics).emplace_back(MetricTotal{metric});
    for (const auto [address, value] : values) {
      add_to(sum.total, value);
      if (!has_column) continue;
      const auto after =
          std::ranges::upper_bound(listing.rows, address, {}, [](const Row& r) { return r.instruction.address; });
      Row& row = after == listing.rows.begin() ? *after : after[-1];
      row.values.resize(listing.metrics.size());
      add_to(row.values.back(), value);
    }
  }
}

disasm::Disassembler& Lister::disassembler_for(ModuleId module) {
  std::unique_ptr<disasm::Disassembler>& disassembler = disassemblers_[module];
  if (!disassembler) disassembler = disasm::make_disassembler(binaries_.require(module).elf(), syntax_);
  return *disassembler;
}

std::string Lister::name_of_code(ModuleId module, u64 address) {
  if (!symbols::has_file(profile_.modules[module])) return profile_.modules[module].path;
  const Function* listed = function_at(profile_.modules[module], address);
  if (listed != nullptr && !listed->symbol.empty() && address - listed->address < std::max<u64>(listed->size, 1)) {
    return with_offset(function_name(*listed), address - listed->address);
  }
  if (const symbols::Binary* binary = binaries_.find(module)) {
    // A symbol with no size may seem to cover nameless functions that the profile knows.
    const symbols::NamedRange* named = binary->symbols().function_at(address);
    if (named != nullptr && (listed == nullptr || listed->address <= named->address)) {
      return with_offset(demangle(named->symbol), address - named->address);
    }
    const std::string_view import = import_behind_stub(*binary, disassembler_for(module), address);
    if (!import.empty()) return demangle(import) + "@plt";
  }
  return fmt::format("{:#x}", address);
}

void Lister::name_operands(Listing& listing) {
  for (Row& row : listing.rows) {
    if (row.instruction.reference) row.reference = name_of_data(*listing.binary, *row.instruction.reference);
    for (Destination& to : row.destinations) {
      if (to.block == kNoBlock) to.name = name_of_code(to.module, to.address);
    }
  }
}

std::string remark_on(const Row& row) {
  std::string remark = row.reference;
  if (row.destinations.size() > 1) {
    remark = fmt::format("{} targets", row.destinations.size());
  } else if (!row.destinations.empty()) {
    remark = label_of(row.destinations[0]) + (row.instruction.target ? "" : " 100%");
    if (remark == row.instruction.operands) remark.clear();  // a target with no name
  }
  if (row.instruction.is_conditional && row.count > 0) {
    remark += fmt::format("{}taken {}", remark.empty() ? "" : ", ", share_text(row.taken, row.count));
  }
  return remark;
}

std::string inclusive_text(source::InclusiveSum sum) { return (sum.is_exact ? "" : "~") + with_separators(sum.value); }

std::string label_of(const Destination& destination) {
  return destination.block != kNoBlock ? fmt::format("B{}", destination.block) : destination.name;
}

}  // namespace tally::annotate
