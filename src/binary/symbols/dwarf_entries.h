// Reads the attributes of DWARF's entries (DIEs). A function's facts are spread over a chain of entries: an inlined
// copy refers to the abstract function, and that to its declaration in a class. In Debian and Fedora, `dwz` moves
// entries and strings that binaries share into a second file, and LLVM does not follow references into it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "binary/symbols/dwarf_file.h"

namespace tally::symbols {

class DwarfEntries {
 public:
  // `shared` is the second file, or null.
  explicit DwarfEntries(const DwarfFile* shared) : shared_(shared) {}

  // The text of the first of these attributes that the entry has; else empty.
  std::string_view text(const llvm::DWARFDie& die, llvm::ArrayRef<llvm::dwarf::Attribute> attributes) const;

  // The entry, and then each entry that it takes attributes from.
  llvm::SmallVector<llvm::DWARFDie, 4> chain(llvm::DWARFDie die) const;

  // The name with its namespaces, classes and enclosing functions: "main::{lambda(...)}::operator()".
  std::string scoped_name(const llvm::DWARFDie& die) const;

 private:
  const DwarfFile* shared_;
};

u32 number_of(const llvm::DWARFDie& die, llvm::dwarf::Attribute attribute);

// The entry that states where a function is declared. GCC states no place for a lambda's operator() or an implicit
// constructor, so they are where their class is.
llvm::DWARFDie declaration_of(const llvm::DWARFDie& die);

}  // namespace tally::symbols
