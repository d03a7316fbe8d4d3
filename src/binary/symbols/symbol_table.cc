#include "binary/symbols/symbol_table.h"

#include <algorithm>

#include "base/support/error.h"
#include "binary/elf/aliases.h"
#include "binary/elf/go_table.h"

namespace tally::symbols {
namespace {

struct Candidate {
  elf::Symbol symbol;
  u64 section_end;
};

void sort_by_rank(std::vector<Candidate>& candidates) {
  std::ranges::sort(candidates, [](const Candidate& a, const Candidate& b) {
    if (a.symbol.address != b.symbol.address) return a.symbol.address < b.symbol.address;
    return elf::alias_rank(a.symbol) < elf::alias_rank(b.symbol);
  });
}

// Keeps the best name for each address, and appends the others to `aliases` if that is given.
std::vector<NamedRange> best_names(std::vector<Candidate> candidates, std::vector<NamedRange>* aliases = nullptr) {
  sort_by_rank(candidates);
  std::vector<NamedRange> ranges;
  u64 sized_end = 0;
  for (const auto& [symbol, section_end] : candidates) {
    if (!ranges.empty() && ranges.back().address == symbol.address) {
      if (aliases != nullptr && symbol.type != STT_NOTYPE) aliases->push_back({symbol.address, 0, symbol.name});
      continue;
    }
    if (symbol.type == STT_NOTYPE && symbol.address < sized_end) continue;  // a label inside a function
    if (!ranges.empty()) ranges.back().size = std::min(ranges.back().size, symbol.address - ranges.back().address);
    sized_end = std::max(sized_end, symbol.address + symbol.size);
    ranges.push_back({symbol.address, symbol.size != 0 ? symbol.size : section_end - symbol.address, symbol.name});
  }
  return ranges;
}

void add_go_functions(const elf::File& file, std::vector<Candidate>& functions) {
  try {
    const std::optional<elf::GoTable> table = elf::GoTable::find(file);
    if (!table) return;
    for (const elf::GoFunction& function : table->functions()) {
      functions.push_back({{function.name, function.address, function.size, STT_FUNC, STB_LOCAL}, function.address});
    }
  } catch (const Error& error) {
    warn("cannot read the names in {}: {}", file.name(), error.what());
  }
}

const NamedRange* range_at(const std::vector<NamedRange>& ranges, u64 address) {
  const auto after = std::ranges::upper_bound(ranges, address, {}, &NamedRange::address);
  return after != ranges.begin() && address - after[-1].address < after[-1].size ? &after[-1] : nullptr;
}

std::vector<NamedRange> find_imports(const elf::File& file) {
  std::vector<NamedRange> imports;
  if (file.header().e_machine != EM_X86_64) return imports;
  const std::vector<elf::Symbol> symbols = file.symbols(SHT_DYNSYM);
  for (const elf::Section& section : file.sections()) {
    if (section.header.sh_type != SHT_RELA) continue;
    for (ByteReader reader(file.content(section), file.name()); reader.remaining() >= sizeof(Elf64_Rela);) {
      const auto [offset, info, addend] = reader.read<Elf64_Rela>();
      const bool fills_slot = ELF64_R_TYPE(info) == R_X86_64_JUMP_SLOT || ELF64_R_TYPE(info) == R_X86_64_GLOB_DAT;
      if (fills_slot && ELF64_R_SYM(info) < symbols.size())
        imports.push_back({offset, 1, symbols[ELF64_R_SYM(info)].name});
    }
  }
  std::ranges::sort(imports, {}, &NamedRange::address);
  return imports;
}

}  // namespace

SymbolTable::SymbolTable(const std::vector<const elf::File*>& files) {
  std::vector<Candidate> functions;
  std::vector<Candidate> variables;
  std::vector<Candidate> markers;
  const auto add = [&](const elf::File& file, const elf::Symbol& symbol) {
    if (symbol.name.empty() || symbol.section == SHN_UNDEF || symbol.section >= file.sections().size()) return;
    const Elf64_Shdr& section = file.sections()[symbol.section].header;
    const bool is_function = symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC;
    const u64 address = is_function && file.header().e_machine == EM_ARM ? symbol.address & ~u64{1} : symbol.address;
    if (address - section.sh_addr >= section.sh_size) return;
    const bool is_label = symbol.type == STT_NOTYPE && (section.sh_flags & SHF_EXECINSTR) != 0;
    const std::string_view name = symbol.name.substr(0, symbol.name.find('@', 1));
    const Candidate candidate{{name, address, symbol.size, symbol.type, symbol.binding},
                              section.sh_addr + section.sh_size};
    if (is_label && symbol.name.starts_with('$')) {
      markers.push_back(candidate);
    } else if (is_function || (is_label && !symbol.name.starts_with(".L"))) {
      functions.push_back(candidate);
    } else if (symbol.type == STT_OBJECT && symbol.size > 0) {
      variables.push_back(candidate);
    }
  };
  for (const elf::File* file : files) {
    if (file == nullptr) continue;
    for (const u32 table : {SHT_SYMTAB, SHT_DYNSYM}) {
      for (const elf::Symbol& symbol : file->symbols(table)) add(*file, symbol);
    }
  }
  if (files.front()->find_section(".symtab") == nullptr && files.front()->has_code())
    add_go_functions(*files.front(), functions);
  imports_ = find_imports(*files.front());
  functions_ = best_names(std::move(functions), &aliases_);
  variables_ = best_names(std::move(variables));
  data_in_code_ = best_names(std::move(markers));
  std::erase_if(data_in_code_, [](const NamedRange& marker) { return !marker.symbol.starts_with("$d"); });
}

const NamedRange* SymbolTable::function_at(u64 address) const { return range_at(functions_, address); }

std::vector<std::string_view> SymbolTable::names_at(u64 address) const {
  const NamedRange* function = function_at(address);
  if (function == nullptr || function->address != address) return {};
  std::vector<std::string_view> names{function->symbol};
  for (const NamedRange& alias : std::ranges::equal_range(aliases_, address, {}, &NamedRange::address)) {
    if (std::ranges::count(names, alias.symbol) == 0) names.push_back(alias.symbol);
  }
  return names;
}

const NamedRange* SymbolTable::variable_at(u64 address) const { return range_at(variables_, address); }

std::string_view SymbolTable::import_at(u64 address) const {
  const NamedRange* import = range_at(imports_, address);
  return import != nullptr ? import->symbol : std::string_view();
}

u64 SymbolTable::end_of_data_in_code(u64 address) const {
  const NamedRange* data = range_at(data_in_code_, address);
  return data != nullptr ? data->address + data->size : address;
}

}  // namespace tally::symbols
