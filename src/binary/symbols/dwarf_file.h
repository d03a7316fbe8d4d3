// Hands the debug sections of an ELF file to LLVM's DWARF parser. tally unpacks them itself, because LLVM no longer
// reads `.zdebug` sections and would unpack the large ones that no view needs.
#pragma once

#include <llvm/DebugInfo/DWARF/DWARFContext.h>

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "binary/elf/file.h"
#include "binary/symbols/range_map.h"

namespace tally::symbols {

// The bytes of a section, unpacked if they are compressed with zlib or zstd.
class SectionContent {
 public:
  // Fails if they are damaged.
  SectionContent(const elf::File& file, const elf::Section& section);

  Bytes bytes() const { return unpacked_.empty() ? stored_ : Bytes(unpacked_); }

 private:
  Bytes stored_;
  std::vector<u8> unpacked_;
};

// A linker leaves the debug info of the functions that it dropped in place, and gives them the address 0 or 1. They
// then overlap real code in firmware and in small position-independent programs. This tells the two apart.
class LinkedCode {
 public:
  explicit LinkedCode(const elf::File& file);

  // Whether a range of debug info that begins at `start` describes code that is in the file.
  bool holds(u64 start) const { return (start > 1 || has_function_at_zero_) && sections_.find(start) != nullptr; }

 private:
  RangeMap<bool> sections_;
  bool has_function_at_zero_ = false;
};

class DwarfFile {
 public:
  enum class Sections : u8 { all, for_source_positions };

  // `file` must outlive this. Damage goes to `on_error`, now and when parts are parsed later.
  DwarfFile(const elf::File& file, const std::function<void(llvm::Error)>& on_error, Sections wanted = Sections::all);

  llvm::DWARFContext* operator->() const { return context_.get(); }
  bool is_live(u64 start) const { return code_.holds(start); }

 private:
  LinkedCode code_;
  std::deque<SectionContent> sections_;
  std::deque<std::string> changed_sections_;
  std::unique_ptr<llvm::DWARFContext> context_;
};

}  // namespace tally::symbols
