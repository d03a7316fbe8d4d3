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

// The names in a binary and its debug file, one for each address. The files must outlive the table.
class SymbolTable {
 public:
  // The binary comes first. Null files are skipped.
  explicit SymbolTable(const std::vector<const elf::File*>& files);

  // By address. One that states no size reaches to the next, or to the end of its section.
  const std::vector<NamedRange>& functions() const { return functions_; }

  // The function or variable that holds `address`, or null.
  const NamedRange* function_at(u64 address) const;
  const NamedRange* variable_at(u64 address) const;

  // The symbol whose address the loader stores at `address`, on x86-64; else empty.
  std::string_view import_at(u64 address) const;

  // Where the run of data that holds `address` ends, if Arm or RISC-V mapping symbols mark it as data; else `address`.
  u64 end_of_data_in_code(u64 address) const;

 private:
  std::vector<NamedRange> functions_;
  std::vector<NamedRange> variables_;
  std::vector<NamedRange> imports_;
  std::vector<NamedRange> data_in_code_;
};

}  // namespace tally::symbols
