#include "binary/symbols/binary.h"

#include <lzma.h>

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "base/support/error.h"
#include "base/support/greatest_first.h"
#include "binary/symbols/dwarf_lines.h"
#include "binary/symbols/go_lines.h"
#include "binary/symbols/ir_lines.h"
#include "profile/model/query.h"

namespace tally::symbols {
namespace {

constexpr size_t kMaxMiniDebugInfoSize = size_t{1} << 30;

// Fedora and RHEL keep the function symbols of a stripped file in a small ELF file, compressed with xz, in a section.
std::unique_ptr<OpenElf> read_mini_debug_info(const elf::File& file) {
  const elf::Section* section = file.find_section(".gnu_debugdata");
  if (section == nullptr) return nullptr;
  const std::string name = ".gnu_debugdata of " + file.name();
  try {
    const Bytes packed = file.content(*section);
    for (size_t capacity = 16 * packed.size() + 1; capacity <= kMaxMiniDebugInfoSize; capacity *= 4) {
      std::vector<u8> content(capacity);
      u64 memory_limit = kMaxMiniDebugInfoSize;
      size_t read = 0;
      size_t written = 0;
      const lzma_ret result = lzma_stream_buffer_decode(&memory_limit, 0, nullptr, packed.data(), &read, packed.size(),
                                                        content.data(), &written, content.size());
      content.resize(written);
      if (result == LZMA_OK) return std::make_unique<OpenElf>(std::move(content), name);
      if (result != LZMA_BUF_ERROR) break;
    }
    fail_damaged(name);
  } catch (const Error& error) {
    warn("{}, so some functions have no name", error.what());
    return nullptr;
  }
}

// A path that stands for texts with different checksums, or nothing. Views that read no source would sum those files.
std::string_view path_of_several_texts(const std::vector<const DebugInfo*>& modules) {
  std::unordered_map<std::string_view, const SourceFile*> first;
  for (const DebugInfo* module : modules) {
    for (const SourceFile& file : module->sources()) {
      if (file.md5 && first.try_emplace(file.path, &file).first->second->md5 != file.md5) return file.path;
    }
  }
  return {};
}

}  // namespace

Binary::Binary(const std::string& path, const SearchOptions& search)
    : path_(real_path(path)), search_(search), file_(std::make_unique<OpenElf>(path)) {}

Binary::Binary(const Module& module, const SearchOptions& search)
    : path_(module.path), module_key_(module_key(module)), search_(search), file_(locate_binary(module, search)) {}

Binary::Binary(std::vector<u8> wrapped, const std::string& path)
    : path_(path), is_image_(true), file_(std::make_unique<OpenElf>(std::move(wrapped), path)) {}

const DebugFile& Binary::debug_file() const {
  if (!debug_file_)
    debug_file_ = has_dwarf(elf()) ? DebugFile() : locate_debug_file(path_, elf().build_id(), &elf(), search_);
  return *debug_file_;
}

const elf::File& Binary::debug_elf() const { return debug_file().file ? debug_file().file->elf : elf(); }

std::unique_ptr<DebugInfo> Binary::read_debug_info() const {
  Build build{search_, module_key_, path_, elf().build_id()};
  std::error_code error;
  const auto time = std::filesystem::last_write_time(elf().name(), error);
  if (!error && file_->in_memory.empty()) build.time = time;
  if (has_dwarf(debug_elf())) {
    return read_dwarf(std::move(build), debug_elf(), [this]() -> const SymbolTable& { return symbols(); });
  }
  try {
    if (const auto table = elf::GoTable::find(elf())) return std::make_unique<GoLines>(std::move(build), *table);
  } catch (const Error& damage) {
    warn("cannot read the source lines of {}: {}", path_, damage.what());
  }
  return std::make_unique<DebugInfo>();
}

const DebugInfo& Binary::debug_info() const {
  if (!debug_info_) debug_info_ = read_debug_info();
  return *debug_info_;
}

const SymbolTable& Binary::symbols() const {
  if (symbols_) return *symbols_;
  std::vector files{&elf()};
  if (&debug_elf() != &elf()) files.push_back(&debug_elf());
  if (!has_symbol_table(debug_elf())) mini_debug_info_ = read_mini_debug_info(elf());
  if (mini_debug_info_) files.push_back(&mini_debug_info_->elf);
  return symbols_.emplace(files);
}

const UnwindInfo& Binary::unwind_info() const {
  if (!unwind_info_) unwind_info_.emplace(elf(), debug_elf());
  return *unwind_info_;
}

std::string Binary::debug_info_advice() const {
  if (is_image()) return path_ + " is not an ELF file; for names and source lines, record with the ELF file";
  if (!debug_file_problem().empty()) return fmt::format("{} has no debug info: {}", path_, debug_file_problem());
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
    std::unique_ptr<DebugInfo>& lines = entries_[module].ir_lines;
    if (!lines) lines = std::make_unique<IrLines>(profile_.modules[module], search_);
    return *lines;
  }
  const Binary* binary = find(module);
  if (binary == nullptr) return no_debug_info_;
  entries_[module].debug_info = &binary->debug_info();
  return binary->debug_info();
}

std::vector<std::string> Binaries::advice() const {
  std::vector<std::string> lines;
  std::vector<ModuleId> bare;
  std::vector<const DebugInfo*> read;
  for (ModuleId id = 0; id < entries_.size(); id++) {
    if (!entries_[id].problem.empty()) lines.push_back(entries_[id].problem);
    if (entries_[id].debug_info == nullptr) continue;
    read.push_back(entries_[id].debug_info);
    if (!read.back()->empty()) continue;
    if (entries_[id].binary->debug_file_problem().empty()) {
      bare.push_back(id);
    } else {
      lines.push_back(entries_[id].binary->debug_info_advice());
    }
  }
  if (const std::string_view path = path_of_several_texts(read); !path.empty()) {
    lines.push_back(
        fmt::format("the profile holds code from different files named {}; --module tells them apart", path));
  }
  if (bare.empty()) return lines;
  // A run may load hundreds of stripped libraries, so they share one line.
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

}  // namespace tally::symbols
