// The records of .eh_frame. A CIE holds what many functions share, and an FDE describes one range of code.
#pragma once

#include <vector>

#include "binary/elf/file.h"
#include "binary/unwind/pointer.h"

namespace tally::unwind {

struct Cie {
  u64 code_alignment = 1;
  i64 data_alignment = 1;
  u64 return_register = 0;
  u64 personality = 0;  // the routine's address, or with kIndirect that of a pointer to it
  u8 personality_encoding = encoding::kOmitted;
  u8 range_encoding = encoding::kAbsolute;
  u8 lsda_encoding = encoding::kOmitted;
  bool has_augmentation_data = false;
  bool is_signal_frame = false;
  Bytes instructions;
};

struct Fde {
  u64 start = 0;
  u64 size = 0;
  u64 record_address = 0;
  u64 lsda = 0;  // the address of the exception table, or 0
  u32 cie = 0;   // an index into FrameTable::cies
  Bytes instructions;
  u64 next_lsda = ~u64{0};  // the nearest one above, whichever FDE has it
};

struct FrameTable {
  u64 address = 0;
  std::vector<Cie> cies;
  std::vector<Fde> fdes;  // by start; none is empty

  const Fde* find(u64 code_address) const;
};

// Empty if the file has no .eh_frame. Fails if it is damaged.
FrameTable read_frame_table(const elf::File& file);

}  // namespace tally::unwind
