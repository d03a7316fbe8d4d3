// For the files of this folder that use LLVM.
#pragma once

#include <llvm/DebugInfo/DWARF/DWARFContext.h>
#include <llvm/Object/ObjectFile.h>

#include <algorithm>

#include "base/support/error.h"
#include "binary/elf/file.h"

namespace tally::symbols {

class DwarfFile {
 public:
  // `package` is the path of a .dwp file, or empty.
  DwarfFile(const elf::File& file, const std::string& package, const std::function<void(llvm::Error)>& on_error)
      : file_(file) {
    auto object = llvm::object::ObjectFile::createObjectFile(llvm::MemoryBufferRef(to_text(file.bytes()), file.name()));
    if (!object) fail("cannot read the debug info of {}: {}", file.name(), llvm::toString(object.takeError()));
    object_ = std::move(*object);
    context_ = llvm::DWARFContext::create(*object_, llvm::DWARFContext::ProcessDebugRelocations::Ignore, nullptr,
                                          package, on_error, llvm::consumeError);
    for (const elf::Symbol& symbol : file.symbols(SHT_SYMTAB)) {
      has_code_at_zero_ |= symbol.type == STT_FUNC && symbol.section != SHN_UNDEF && symbol.address <= 1;
    }
  }

  llvm::DWARFContext* operator->() const { return context_.get(); }

  // The linker leaves the debug info of dropped functions in place and gives it address 0 or 1. It then overlaps real
  // code in firmware and in small position-independent programs.
  bool is_live(u64 start) const {
    if (start <= 1 && !has_code_at_zero_) return false;
    return std::ranges::any_of(file_.sections(), [&](const elf::Section& section) {
      return (section.header.sh_flags & SHF_EXECINSTR) != 0 && start - section.header.sh_addr < section.header.sh_size;
    });
  }

 private:
  const elf::File& file_;
  std::unique_ptr<llvm::object::ObjectFile> object_;
  std::unique_ptr<llvm::DWARFContext> context_;
  bool has_code_at_zero_ = false;
};

}  // namespace tally::symbols
