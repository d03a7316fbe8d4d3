// The files behind a profile's modules. Each is opened when first asked for, so an object serves one thread at a time.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "binary/elf/file.h"
#include "binary/symbols/debug_info.h"
#include "binary/symbols/locate.h"
#include "binary/symbols/search.h"
#include "binary/symbols/symbol_table.h"
#include "binary/symbols/unwind_info.h"
#include "profile/model/profile.h"

namespace tally::symbols {

// An ELF file with its debug info, wherever that is kept.
class Binary {
 public:
  Binary(const std::string& path, const SearchOptions& search);
  // Fails if the module's file is missing, or if every candidate is another build.
  Binary(const Module& module, const SearchOptions& search);

  // An ELF file that tally made around the firmware image at `path`.
  Binary(std::vector<u8> wrapped, const std::string& path);
  Binary(const Binary&) = delete;
  Binary& operator=(const Binary&) = delete;

  bool is_image() const { return is_image_; }
  // Where the file was when it was recorded. elf().name() is where it was found.
  const std::string& path() const { return path_; }
  const elf::File& elf() const { return file_->elf; }

  // The separate debug file if there is one, else elf().
  const elf::File& debug_elf() const;
  // Why a debug file that is in the usual place cannot be used; else empty.
  const std::string& debug_file_problem() const { return debug_file().problem; }
  // From DWARF, or else from Go's own tables.
  const DebugInfo& debug_info() const;
  const SymbolTable& symbols() const;
  const UnwindInfo& unwind_info() const;

  // One line that says that there is no debug info, and how to get it.
  std::string debug_info_advice() const;

 private:
  const DebugFile& debug_file() const;
  std::unique_ptr<DebugInfo> read_debug_info() const;

  std::string path_;
  std::string module_key_;
  bool is_image_ = false;
  SearchOptions search_;
  std::unique_ptr<OpenElf> file_;
  mutable std::optional<DebugFile> debug_file_;
  mutable std::unique_ptr<OpenElf> mini_debug_info_;
  mutable std::unique_ptr<DebugInfo> debug_info_;
  mutable std::optional<SymbolTable> symbols_;
  mutable std::optional<UnwindInfo> unwind_info_;
};

class Binaries {
 public:
  // `profile` must outlive this. Fails on bad options.
  Binaries(const Profile& profile, SearchOptions search);

  const SearchOptions& search() const { return search_; }

  // Null if the module has no file (the vDSO, generated code, LLVM IR), or if it is missing or does not match.
  const Binary* find(ModuleId module);
  // Makes find() return this ELF file, which was made around the module's image.
  void adopt(ModuleId module, std::vector<u8> wrapped);
  // As find(), but fails with the reason.
  const Binary& require(ModuleId module);

  // Empty if find() returns null, except for LLVM IR, whose lines the profile holds.
  const DebugInfo& debug_info(ModuleId module);

  // For the user, lines about the modules that were asked for and lack their file or their debug info.
  std::vector<std::string> advice() const;

 private:
  struct Entry {
    std::unique_ptr<Binary> binary;
    std::unique_ptr<DebugInfo> ir_lines;
    std::string problem;
    const DebugInfo* debug_info = nullptr;  // the binary's, once it has been asked for
  };

  const Profile& profile_;
  SearchOptions search_;
  std::vector<Entry> entries_;
  DebugInfo no_debug_info_;
};

// Whether a module stands for an ELF file.
bool has_file(const Module& module);

bool is_in_plt(const elf::File& file, u64 address);

// Lets a FunctionFilter match the functions of `module` by all their symbols.
void add_aliases(Module& module, const SymbolTable& table);

// Names the functions that the recording left nameless, from debug files, unstripped copies, MiniDebugInfo, Go's table
// and DWARF. If there are `globs` of --function or --focus, it also adds each function's aliases for them to match.
void name_functions(Profile& profile, const SearchOptions& search, const std::vector<std::string>& globs = {});

}  // namespace tally::symbols
