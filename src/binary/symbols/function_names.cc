// A recording takes names only from the symbol tables of the file that ran. Readers complete them from wherever else
// they are. Every `report` does this, so it reads no more than it must: usually the headers of a few files.
#include <algorithm>

#include "base/support/error.h"
#include "binary/symbols/binary.h"
#include "profile/names/function_filter.h"
#include "profile/names/names.h"

namespace tally::symbols {
namespace {

// PLT stubs have no symbols and no debug info anywhere.
bool lacks_name(const Function& function, const elf::File* binary) {
  return function.symbol.empty() && (binary == nullptr || !is_in_plt(*binary, function.address));
}

// A quick look at the file at the module's path, which saves hashing a large stripped library to no purpose.
bool may_have_more_names(const Module& module, const SearchOptions& search) {
  if (std::ranges::none_of(module.functions, [](const Function& f) { return f.symbol.empty(); })) return false;
  std::string problem;
  const std::unique_ptr<OpenElf> file = try_open(module.path, problem);
  if (!file || file->elf.build_id() != module.build_id) return true;
  const elf::File& elf = file->elf;
  if (has_dwarf(elf))
    return std::ranges::any_of(module.functions, [&](const Function& f) { return lacks_name(f, &elf); });
  for (const char* name : {".symtab", ".gnu_debugdata", ".gopclntab", ".go.buildinfo"}) {
    if (elf.find_section(name) != nullptr) return true;
  }
  const DebugFile debug = locate_debug_file(module.path, module.build_id, &elf, search);
  return debug.file || !debug.problem.empty();
}

void add_names(Module& module, const SymbolTable& table) {
  for (Function& function : module.functions) {
    const NamedRange* named = function.symbol.empty() ? table.function_at(function.address) : nullptr;
    if (named != nullptr && named->address == function.address) function.symbol = named->symbol;
  }
}

// `ld --discard-all` and `strip --keep-section` leave a static function's name only in the DWARF.
void add_names_from_dwarf(Module& module, const Binary& binary) {
  if (!has_dwarf(binary.debug_elf())) return;
  const auto function_at = [&](u64 address) {
    const std::vector<SourceFrame> frames = binary.debug_info().frames_at(address);
    return frames.empty() ? nullptr : frames.back().function;
  };
  for (Function& function : module.functions) {
    const SourceFunction* source = lacks_name(function, &binary.elf()) ? function_at(function.address) : nullptr;
    if (source == nullptr || source->linkage_name.empty()) continue;
    const bool is_mangled = source->linkage_name != source->name;
    const std::string name = is_mangled ? std::string(source->linkage_name) : source_function_name(*source);
    if (source->entry == function.address) {
      function.symbol = name;
    } else if (function_at(function.address - 1) != source) {
      function.symbol = name + ".cold";
    }
  }
}

void name_module(Module& module, const SearchOptions& search, bool wants_aliases) {
  std::optional<Binary> binary;
  try {
    binary.emplace(module, search);
  } catch (const Error&) {
    // A profile outlives its binaries, and the views that need the file will say that it is missing.
    const DebugFile debug = locate_debug_file(module.path, module.build_id, nullptr, search);
    if (debug.file) add_names(module, SymbolTable({&debug.file->elf}));
    return;
  }
  add_names(module, binary->symbols());
  add_names_from_dwarf(module, *binary);
  if (wants_aliases) add_aliases(module, binary->symbols());
  const bool lacks_names =
      std::ranges::any_of(module.functions, [&](const Function& f) { return lacks_name(f, &binary->elf()); });
  if (lacks_names && !binary->debug_file_problem().empty()) {
    warn("some functions of {} have no name: {}", module.path, binary->debug_file_problem());
  }
}

// Otherwise a user who asks for `checkout` would wonder at a row named `audit`.
void explain_first_alias(const Profile& profile, const FunctionFilter& filter) {
  for (const Module& module : profile.modules) {
    for (const Function& function : module.functions) {
      for (const Attribute& alias :
           std::ranges::equal_range(module.attributes, function.address, {}, &Attribute::address)) {
        if (alias.key != kAliasAttribute || filter.matches(function.symbol, function.address)) break;
        if (!filter.matches(alias.value, function.address)) continue;
        return tell_user(fmt::format("{} is shown as {}: the two are one piece of code, with one set of counts",
                                     symbol_name(alias.value, function.address), function_name(function)));
      }
    }
  }
}

}  // namespace

bool is_in_plt(const elf::File& file, u64 address) {
  return std::ranges::any_of(std::initializer_list<const char*>{".plt", ".plt.got", ".plt.sec", ".iplt"},
                             [&](const char* name) {
                               const elf::Section* section = file.find_section(name);
                               return section != nullptr && address - section->header.sh_addr < section->header.sh_size;
                             });
}

void add_aliases(Module& module, const SymbolTable& table) {
  for (const Function& function : module.functions) {
    for (const std::string_view name : table.names_at(function.address)) {
      if (name == function.symbol) continue;
      module.attributes.push_back({function.address, std::string(kAliasAttribute), std::string(name)});
    }
  }
  std::ranges::sort(module.attributes);
}

void name_functions(Profile& profile, const SearchOptions& search, const std::vector<std::string>& globs) {
  check_search_options(search);
  for (Module& module : profile.modules) {
    if (!has_file(module) || module.functions.empty()) continue;
    try {
      if (!globs.empty() || may_have_more_names(module, search)) name_module(module, search, !globs.empty());
    } catch (const Error& error) {
      warn("cannot read the names in {}: {}", module.path, error.what());
    }
  }
  if (!globs.empty()) explain_first_alias(profile, FunctionFilter(profile.modules, globs));
}

}  // namespace tally::symbols
