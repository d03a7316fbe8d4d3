#pragma once

#include <string_view>
#include <vector>

#include "binary/elf/file.h"

namespace tally::symbols {

struct NamedRange {
  u64 address = 0;  // with no Thumb bit
  u64 size = 0;
  std::string_view symbol;  // raw
};

// The names in the symbol tables of a binary and its debug files, and in Go's own table. The files must outlive this.
class SymbolTable {
 public:
  // The binary comes first. Null files are skipped.
  explicit SymbolTable(const std::vector<const elf::File*>& files);

  // By address. A symbol that states no size reaches to the next one, or to the end of its section.
  const std::vector<NamedRange>& functions() const { return functions_; }

  // The function or variable that holds `address`, or null.
  const NamedRange* function_at(u64 address) const;
  const NamedRange* variable_at(u64 address) const;

  // Every symbol of the function that starts at `address`, the preferred one first. A function has several if it has
  // aliases, or if the linker folded identical functions into it.
  std::vector<std::string_view> names_at(u64 address) const;

  // The symbol whose address the loader stores at `address`, on x86-64; else empty.
  std::string_view import_at(u64 address) const;

  // Where the run of data that holds `address` ends, if Arm or RISC-V mapping symbols mark it as data; else `address`.
  u64 end_of_data_in_code(u64 address) const;

 private:
  std::vector<NamedRange> functions_;
  std::vector<NamedRange> aliases_;
  std::vector<NamedRange> variables_;
  std::vector<NamedRange> imports_;
  std::vector<NamedRange> data_in_code_;
};

}  // namespace tally::symbols
