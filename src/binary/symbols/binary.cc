#include "binary/symbols/binary.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/greatest_first.h"
#include "profile/model/query.h"

namespace tally::symbols {
namespace {

std::unique_ptr<OpenElf> debug_file_for_names(const Module& module, const SearchOptions& search) {
  // With a build id, whatever file is at the path may offer its debug link: what that leads to is checked anyway.
  try {
    std::unique_ptr<OpenElf> binary;
    if (module.build_id.empty()) {
      binary = locate_binary(module, search);
    } else if (is_regular_file(module.path)) {
      binary = std::make_unique<OpenElf>(module.path);
      if (binary->elf.build_id() != module.build_id) binary.reset();
    }
    return locate_debug_file(module.path, module.build_id, binary ? &binary->elf : nullptr, search);
  } catch (const Error&) {
    return locate_debug_file(module.path, module.build_id, nullptr, search);  // a profile outlives its binaries
  }
}

}  // namespace

Binary::Binary(const std::string& path, const SearchOptions& search)
    : path_(real_path(path)), search_(search), file_(std::make_unique<OpenElf>(path)) {}

Binary::Binary(const Module& module, const SearchOptions& search)
    : path_(module.path), search_(search), file_(locate_binary(module, search)) {}

Binary::Binary(std::vector<u8> wrapped, const std::string& path)
    : path_(path), file_(std::make_unique<OpenElf>(std::move(wrapped), path)) {}

const elf::File& Binary::debug_elf() const {
  if (!debug_file_)
    debug_file_ = has_dwarf(elf()) ? nullptr : locate_debug_file(path_, elf().build_id(), &elf(), search_);
  return *debug_file_ ? (*debug_file_)->elf : elf();
}

const DebugInfo& Binary::debug_info() const {
  if (debug_info_) return *debug_info_;
  return has_dwarf(debug_elf()) ? debug_info_.emplace(debug_elf(), path_, search_) : debug_info_.emplace();
}

const SymbolTable& Binary::symbols() const {
  if (!symbols_) symbols_.emplace(std::vector{&elf(), &debug_elf() != &elf() ? &debug_elf() : nullptr});
  return *symbols_;
}

const UnwindInfo& Binary::unwind_info() const {
  if (!unwind_info_) unwind_info_.emplace(elf(), debug_elf());
  return *unwind_info_;
}

std::string Binary::debug_info_advice() const {
  if (is_image()) return path_ + " is not an ELF file; for names and source lines, record with the ELF file";
  return fmt::format(
      "{} has no debug info; for source lines, build it with -g, install its -dbg or -dbgsym package, "
      "or use --search-dir or DEBUGINFOD_URLS",
      path_);
}

Binaries::Binaries(const Profile& profile, SearchOptions search)
    : profile_(profile), search_(std::move(search)), entries_(profile.modules.size()) {
  check_search_options(search_);
}

const Binary* Binaries::find(ModuleId module) {
  Entry& entry = entries_.at(module);
  if (!entry.binary && entry.problem.empty() && has_file(profile_.modules[module])) {
    try {
      entry.binary = std::make_unique<Binary>(profile_.modules[module], search_);
    } catch (const Error& error) {
      entry.problem = error.what();
    }
  }
  return entry.binary.get();
}

void Binaries::adopt(ModuleId module, std::vector<u8> wrapped) {
  entries_.at(module).binary = std::make_unique<Binary>(std::move(wrapped), profile_.modules[module].path);
}

const Binary& Binaries::require(ModuleId module) {
  if (const Binary* binary = find(module)) return *binary;
  if (entries_[module].problem.empty()) fail("{} has no file of machine code", profile_.modules[module].path);
  throw Error(entries_[module].problem);
}

const DebugInfo& Binaries::debug_info(ModuleId module) {
  if (profile_.modules[module].architecture == Architecture::llvm_ir) {
    std::unique_ptr<DebugInfo>& lines = entries_[module].stated_lines;
    if (!lines) lines = std::make_unique<DebugInfo>(profile_.modules[module], search_);
    return *lines;
  }
  const Binary* binary = find(module);
  if (binary == nullptr) return no_debug_info_;
  entries_[module].lacks_debug_info = binary->debug_info().empty();
  return binary->debug_info();
}

std::vector<std::string> Binaries::advice() const {
  std::vector<std::string> lines;
  std::vector<ModuleId> bare;
  for (ModuleId id = 0; id < entries_.size(); id++) {
    if (!entries_[id].problem.empty()) lines.push_back(entries_[id].problem);
    if (entries_[id].lacks_debug_info) bare.push_back(id);
  }
  if (bare.empty()) return lines;
  // A run may load hundreds of stripped libraries, and one line does for them all.
  const std::vector<Module>& modules = profile_.modules;
  sort_greatest_first(bare, [&](ModuleId id) { return instruction_total(modules[id]); });
  const auto program = std::ranges::find_if(bare, [&](ModuleId id) { return modules[id].is_program; });
  if (program != bare.end()) std::rotate(bare.begin(), program, program + 1);
  lines.push_back(entries_[bare[0]].binary->debug_info_advice());
  if (bare.size() > 1) {
    const std::string others = bare.size() > 2 ? fmt::format(" and {} more", bare.size() - 2) : "";
    lines.back() += fmt::format(" (likewise {}{})", base_name(modules[bare[1]].path), others);
  }
  return lines;
}

bool has_file(const Module& module) {
  return module.architecture != Architecture::llvm_ir && !module.path.starts_with('[');
}

void name_functions(Profile& profile, const SearchOptions& search) {
  check_search_options(search);
  const auto is_nameless = [](const Function& function) { return function.symbol.empty(); };
  for (Module& module : profile.modules) {
    if (!has_file(module) || std::ranges::none_of(module.functions, is_nameless)) continue;
    const std::unique_ptr<OpenElf> debug = debug_file_for_names(module, search);
    if (!debug) continue;
    const SymbolTable table({&debug->elf});
    for (Function& function : module.functions) {
      const NamedRange* named = is_nameless(function) ? table.function_at(function.address) : nullptr;
      if (named != nullptr && named->address == function.address) function.symbol = named->symbol;
    }
  }
}

}  // namespace tally::symbols
