// BOLT's branch profile. A line is one edge: `1 FUNCTION OFFSET 1 FUNCTION OFFSET MISPREDICTS COUNT`, where an end
// outside the file is `0 [unknown] 0`. BOLT ignores, with no warning, each line whose function it does not know
// by that name.
#include "views/pgo/bolt_export.h"

#include <algorithm>
#include <unordered_map>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "profile/model/query.h"
#include "views/pgo/block_starts.h"
#include "views/pgo/bolt.h"

namespace tally::pgo {
namespace {

constexpr const char* kOutside = "0 [unknown] 0";

std::string escaped(std::string_view name) {
  std::string text;
  for (const char c : name) {
    if (c == ' ' || c == '\\') text += '\\';
    text += c;
  }
  return text;
}

// A symbol with no size, such as `_init`, reaches to the next one or to the end of its section.
u64 extent_of(const elf::Symbol& symbol, const elf::File& file) {
  if (symbol.size != 0 || symbol.section >= file.sections().size()) return symbol.size;
  const Elf64_Shdr& section = file.sections()[symbol.section].header;
  return section.sh_addr + section.sh_size - symbol.address;
}

// The functions of a file, as BOLT finds and names them.
class BoltFunctions {
 public:
  explicit BoltFunctions(const ExportedModule& exported) {
    const elf::File& file = exported.binary->elf();
    add_symbols(is_stripped(file) ? exported.binary->debug_elf() : file);
    if (functions_.empty()) check_symbols_for_bolt(file, exported.module->path);
    for (const Function& function : exported.module->functions) {
      if (!is_stub(function.symbol) || !is_one_word(function.symbol)) continue;
      const std::string name = escaped(function.symbol.substr(0, function.symbol.rfind('@'))) + "@PLT";
      functions_.try_emplace(function.address, Entry{name, function.size, true});
    }
  }

  // Whether BOLT reads the code at `address`. It knows PLT stubs only as targets of calls.
  bool is_code(u64 address) const {
    const auto* function = holding(address);
    return function != nullptr && !function->second.is_stub;
  }

  std::string location(u64 address) const {
    const auto* function = holding(address);
    return function == nullptr ? kOutside : fmt::format("1 {} {:x}", function->second.name, address - function->first);
  }

 private:
  struct Entry {
    std::string name;
    u64 size = 0;
    bool is_stub = false;
  };

  // BOLT calls the local symbols of one name NAME/1, NAME/2 and so on, in the order of their addresses. Variables count
  // too.
  void add_symbols(const elf::File& file) {
    std::vector<elf::Symbol> symbols = file.symbols(SHT_SYMTAB);
    std::ranges::sort(symbols, {},
                      [](const elf::Symbol& symbol) { return std::tuple(symbol.address, ~symbol.size, symbol.name); });
    std::unordered_map<std::string_view, u32> locals;
    u64 end = 0;
    for (const elf::Symbol& symbol : symbols) {
      if (symbol.section == SHN_UNDEF || symbol.type == STT_FILE || symbol.type == STT_TLS) continue;
      const u32 number = symbol.binding == STB_LOCAL ? ++locals[symbol.name] : 0;
      const bool is_function = symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC;
      // A symbol within a function is an alias or a second entry, not a function of its own.
      if (!is_function || symbol.address < end || symbol.name.empty() ||
          symbol.name.find('\n') != std::string_view::npos)
        continue;
      functions_[symbol.address] = {escaped(symbol.name) + (number > 0 ? "/" + std::to_string(number) : ""),
                                    extent_of(symbol, file)};
      end = symbol.address + symbol.size;
    }
  }

  const std::pair<const u64, Entry>* holding(u64 address) const {
    const auto after = functions_.upper_bound(address);
    if (after == functions_.begin()) return nullptr;
    const auto& function = *std::prev(after);
    return address - function.first < function.second.size ? &function : nullptr;
  }

  std::map<u64, Entry> functions_;
};

using Branches = std::map<std::pair<std::string, std::string>, u64>;

Branches collect_branches(const ExportedModule& exported, const BoltFunctions& functions) {
  Branches branches;
  std::unordered_map<u64, u64> known_entries;
  const std::unordered_set<u64> starts = bolt_block_starts(exported);
  for (const Edge& edge : exported.module->edges) {
    if (!functions.is_code(edge.from) || (edge.kind == EdgeKind::fall_through && !starts.contains(edge.to))) continue;
    const bool stays = edge.to_module == exported.id;
    branches[{functions.location(edge.from), stays ? functions.location(edge.to) : kOutside}] += edge.count;
    if (stays && (edge.kind == EdgeKind::call ||
                  function_at(*exported.module, edge.from) != function_at(*exported.module, edge.to))) {
      known_entries[edge.to] += edge.count;
    }
  }
  // BOLT also starts a block at the target of a jump that was never taken. The recorded block may run straight through
  // that address, and then the fall-through edge is made here.
  for (const Block& block : exported.module->blocks) {
    u64 address = block.address;
    for (const u8 length : exported.module->lengths_of(block).first(block.instructions - 1)) {
      if (starts.contains(address + length) && functions.is_code(address)) {
        branches[{functions.location(address), functions.location(address + length)}] += block.count;
      }
      address += length;
    }
  }
  // The other calls came from libraries, PLT stubs and the kernel.
  for (const Function& function : exported.module->functions) {
    const u64 known = known_entries[function.address];
    if (function.calls > known && functions.is_code(function.address)) {
      branches[{kOutside, functions.location(function.address)}] += function.calls - known;
    }
  }
  return branches;
}

}  // namespace

u64 write_fdata(const ExportedModule& exported, OutputFile& output) {
  const elf::File& file = exported.binary->elf();
  check_code_for_bolt(file, exported.module->path);
  const BoltFunctions functions(exported);
  for (const auto& [ends, count] : collect_branches(exported, functions)) {
    output.write(fmt::format("{} {} 0 {}\n", ends.first, ends.second, count));
  }

  if (is_stripped(file)) {
    warn("{} is stripped, and BOLT needs its symbol table; give BOLT the file as it was before", exported.module->path);
  } else if (!has_relocations(file)) {
    warn("{} was linked without -Wl,--emit-relocs (-Wl,-q), so BOLT can reorder its blocks but not its functions",
         exported.module->path);
  }
  u64 attributed = 0;
  for (const Block& block : exported.module->blocks) {
    if (functions.is_code(block.address)) attributed += block.count * block.instructions;
  }
  return attributed;
}

void export_bolt(const Profile& profile, const ExportOptions& options, OutputFile& output) {
  const ExportedModules modules(profile, options);
  const ExportedModule& exported = modules.only();
  modules.tell_share(write_fdata(exported, output), "functions that BOLT knows");
  const std::string& path = exported.module->path;
  const std::string bolt = newest_bolt().value_or("llvm-bolt");
  tell_user(fmt::format("next: {} -data {} {}",
                        command_text({bolt, path, "-o", std::string(base_name(path)) + ".bolt"}), output_word(output),
                        command_text(bolt_options(exported.binary->elf()))));
}

}  // namespace tally::pgo
