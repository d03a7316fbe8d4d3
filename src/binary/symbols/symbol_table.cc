#include "binary/symbols/symbol_table.h"

#include <algorithm>
#include <tuple>

namespace tally::symbols {
namespace {

struct Candidate {
  NamedRange range;
  u64 section_end;
  bool is_typed;
  bool is_local;
};

// Of several names for one address, the public and plain one wins: `malloc`, not `__GI___libc_malloc`.
auto rank(const Candidate& candidate) {
  const std::string_view name = candidate.range.symbol;
  const size_t underscores = name.starts_with("_Z") ? 0 : name.find_first_not_of('_');
  return std::tuple(candidate.range.address, !candidate.is_typed, candidate.is_local, underscores, name.size(), name);
}

std::vector<NamedRange> best_names(std::vector<Candidate> candidates) {
  std::ranges::sort(candidates, {}, rank);
  std::vector<NamedRange> ranges;
  u64 sized_end = 0;
  for (const auto& [range, section_end, is_typed, is_local] : candidates) {
    if (!ranges.empty() && ranges.back().address == range.address) continue;
    if (!is_typed && range.address < sized_end) continue;  // a label inside a function
    if (!ranges.empty()) ranges.back().size = std::min(ranges.back().size, range.address - ranges.back().address);
    sized_end = std::max(sized_end, range.address + range.size);
    ranges.push_back({range.address, range.size != 0 ? range.size : section_end - range.address, range.symbol});
  }
  return ranges;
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
    const Candidate candidate{{address, symbol.size, symbol.name.substr(0, symbol.name.find('@', 1))},
                              section.sh_addr + section.sh_size,
                              !is_label,
                              symbol.binding == STB_LOCAL};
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
  imports_ = find_imports(*files.front());
  functions_ = best_names(std::move(functions));
  variables_ = best_names(std::move(variables));
  data_in_code_ = best_names(std::move(markers));
  std::erase_if(data_in_code_, [](const NamedRange& marker) { return !marker.symbol.starts_with("$d"); });
}

const NamedRange* SymbolTable::function_at(u64 address) const { return range_at(functions_, address); }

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
