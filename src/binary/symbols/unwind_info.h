// The rules for unwinding a frame, from .eh_frame, or from .debug_frame as firmware has it.
#pragma once

#include <memory>
#include <vector>

#include "binary/elf/file.h"

namespace tally::symbols {

// The canonical frame address (CFA) is the value of the stack pointer before the call. Registers have DWARF numbers.
struct UnwindRule {
  enum class Kind : u8 {
    at_cfa,       // in memory at CFA + offset
    is_cfa,       // the value CFA + offset
    in_register,  // the value of `base` + offset
    expression,
    undefined,
  };

  Kind kind = Kind::undefined;
  u32 base = 0;
  i64 offset = 0;

  bool operator==(const UnwindRule&) const = default;
};

struct SavedRegister {
  u32 number = 0;
  UnwindRule rule;

  bool operator==(const SavedRegister&) const = default;
};

// Holds from `address` to the next row.
struct UnwindRow {
  u64 address = 0;
  UnwindRule cfa;
  std::vector<SavedRegister> registers;
};

// The rules of one frame description entry.
struct UnwindEntry {
  u64 end = 0;
  std::vector<UnwindRow> rows;

  // Null outside the entry.
  const UnwindRow* row_at(u64 address) const;
};

class UnwindInfo {
 public:
  // Both files must outlive this; they may be the same.
  UnwindInfo(const elf::File& binary, const elf::File& debug);
  ~UnwindInfo();

  // Has no rows if nothing describes `address`.
  UnwindEntry entry_at(u64 address) const;

  struct Extent {
    u64 address;
    u64 end;
  };
  // What each entry covers, by address: the functions of a stripped file.
  std::vector<Extent> extents() const;

 private:
  struct Tables;
  std::unique_ptr<Tables> tables_;
};

}  // namespace tally::symbols
