// What the dynamic loader reads of a 64-bit file. It needs no section headers.
#pragma once

#include <optional>
#include <vector>

#include "binary/elf/file.h"

namespace tally::elf {

struct Relocation {
  u64 address;
  u32 type;  // R_*; packed relative relocations have the type given to relocations()
  u32 symbol;
  i64 addend;
};

class Dynamic {
 public:
  // Empty for a file with no dynamic segment.
  explicit Dynamic(const File& file);

  std::optional<u64> value(i64 tag) const;
  std::string_view string(u64 offset) const;
  Symbol symbol(u32 index) const;
  // Counted through the hash table.
  std::vector<Symbol> symbols() const;
  // In the loader's order.
  std::vector<Relocation> relocations(u32 relative_type) const;

 private:
  ByteReader table(i64 address_tag, std::optional<i64> size_tag = std::nullopt) const;
  u32 symbol_count() const;

  const File& file_;
  std::vector<Elf64_Dyn> entries_;
};

// The path in PT_INTERP; empty if there is none.
std::string interpreter_of(const File& file);

}  // namespace tally::elf
