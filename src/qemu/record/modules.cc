#include "qemu/record/modules.h"

#include "base/support/hash.h"
#include "binary/elf/code_hash.h"

namespace tally::guest {
namespace {

constexpr const char* kNoFile = "[guest]";

}  // namespace

ModuleId ModuleList::add(const std::string& path) {
  if (const auto known = ids_.find(path); known != ids_.end()) return known->second;
  Entry& entry = entries_.emplace_back();
  entry.identity.path = path.empty() ? kNoFile : path;
  if (!path.empty()) {
    const Image& image = entry.image.emplace(path);
    entry.identity.content_hash = content_hash(image.file_bytes());
    if (image.elf() != nullptr) {
      entry.identity.build_id = image.elf()->build_id();
      entry.identity.code_hash = elf::code_hash(*image.elf());
    }
  }
  return ids_[path] = static_cast<ModuleId>(entries_.size() - 1);
}

void ModuleList::add_guest_file(const std::string& path) {
  const ModuleId id = add(path);
  entries_[program_].identity.is_program = false;
  entries_[program_ = id].identity.is_program = true;
  guest_files_ = size();
}

void ModuleCounts::add_block(u64 address, std::span<const InstructionRow> instructions, u64 count) {
  for (const InstructionRow& instruction : instructions) {
    Counted& counted = instructions_[{address, instruction.length}];
    counted.count += count;
    counted.fall_throughs += &instruction != &instructions.back() ? count : 0;
    counted.branches |= instruction.branches;
    address += instruction.length;
  }
}

void ModuleCounts::add_edge(const Edge& edge, ModuleId own_id) {
  if (edge.kind == EdgeKind::fall_through && edge.to_module == own_id) {
    fall_throughs_[{edge.from, edge.to}] += edge.count;
  } else {
    edges_.push_back(edge);
  }
}

void ModuleCounts::add_arrival(u64 address, std::optional<u64> from, u64 count) {
  arrivals_.push_back({address, from, count});
}

// Code that no symbol covers belongs to the nearest start before it that the guest has called, if that has no size.
std::map<u64, Function> ModuleCounts::list_functions(const Image* image) const {
  std::map<u64, Function> functions;
  const auto add_symbol_at = [&](u64 address) {
    const symbols::NamedRange* symbol = image != nullptr ? image->function_at(address) : nullptr;
    if (symbol != nullptr && !functions.contains(symbol->address)) {
      functions[symbol->address] = {symbol->address, symbol->size, std::string(symbol->symbol)};
    }
    return symbol != nullptr;
  };
  for (const u64 address : function_starts_) {
    if (!add_symbol_at(address))
      functions[address] = {address, 0, std::string(image != nullptr ? image->symbol_at(address) : "")};
  }
  for (const auto& [key, counted] : instructions_) {
    if (counted.count == 0 || add_symbol_at(key.first)) continue;
    const auto after = functions.upper_bound(key.first);
    if (after == functions.begin() || std::prev(after)->second.size != 0) functions[key.first] = {key.first};
  }
  return functions;
}

void ModuleCounts::fill(Module& module, ModuleId id, const Image* image) const {
  std::map<u64, Function> functions = list_functions(image);
  const auto arrive = [&](const Arrival& arrival) {
    const auto entered = functions.find(arrival.address);
    if (entered == functions.end()) return;
    if (!arrival.from || functions.upper_bound(*arrival.from) != std::next(entered))
      entered->second.calls += arrival.count;
  };
  std::set<u64> targets;
  for (const Arrival& arrival : arrivals_) {
    arrive(arrival);
    targets.insert(arrival.address);
  }

  module.edges = edges_;
  std::vector<u8> lengths;
  u64 start = 0;
  for (auto here = instructions_.begin(); here != instructions_.end(); ++here) {
    const auto [address, length] = here->first;
    const Counted& counted = here->second;
    if (counted.count == 0) continue;
    if (lengths.empty()) start = address;
    lengths.push_back(length);
    const u64 end = address + length;
    const auto next = std::next(here);
    const bool runs_on = next != instructions_.end() && next->first.first == end && next->second.count == counted.count;
    if (runs_on && !counted.branches && !targets.contains(end) && !functions.contains(end)) continue;

    module.add_block(start, counted.count, lengths);
    lengths.clear();
    const auto between_blocks = fall_throughs_.find({address, end});
    const u64 count = counted.fall_throughs + (between_blocks != fall_throughs_.end() ? between_blocks->second : 0);
    module.edges.push_back({address, end, count, id, EdgeKind::fall_through});
    arrive({end, address, count});
  }
  for (auto& [address, function] : functions) module.functions.push_back(std::move(function));
}

}  // namespace tally::guest
