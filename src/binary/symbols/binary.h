// The files behind a profile's modules. They are opened when first asked for, so one object serves one thread at a
// time.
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

  // An ELF file that was made around an image at `path`.
  Binary(std::vector<u8> wrapped, const std::string& path);

  bool is_image() const { return !file_->made.empty(); }
  // Where the file was when it was recorded. elf().name() is where it was found.
  const std::string& path() const { return path_; }
  const elf::File& elf() const { return file_->elf; }

  // The separate debug file if there is one, else elf().
  const elf::File& debug_elf() const;
  const DebugInfo& debug_info() const;
  const SymbolTable& symbols() const;
  const UnwindInfo& unwind_info() const;

  // One line that says that there is no debug info, and how to get it.
  std::string debug_info_advice() const;

 private:
  std::string path_;
  SearchOptions search_;
  std::unique_ptr<OpenElf> file_;
  mutable std::optional<std::unique_ptr<OpenElf>> debug_file_;
  mutable std::optional<DebugInfo> debug_info_;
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
  // Fails with the reason instead.
  const Binary& require(ModuleId module);

  // Empty if find() returns null, except for LLVM IR, whose lines the profile holds.
  const DebugInfo& debug_info(ModuleId module);

  // For the user, lines about the modules that were asked for and lack their file or their debug info.
  std::vector<std::string> advice() const;

 private:
  struct Entry {
    std::unique_ptr<Binary> binary;
    std::unique_ptr<DebugInfo> stated_lines;
    std::string problem;
    bool lacks_debug_info = false;
  };

  const Profile& profile_;
  SearchOptions search_;
  std::vector<Entry> entries_;
  DebugInfo no_debug_info_;
};

// Whether a module stands for an ELF file.
bool has_file(const Module& module);

// Names the nameless functions of stripped modules from separate debug info. With none, it costs a few stat calls.
void name_functions(Profile& profile, const SearchOptions& search);

}  // namespace tally::symbols
