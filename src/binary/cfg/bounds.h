// The addresses that an ELF file takes up, and where there is room for a copy of its code.
#pragma once

#include "binary/elf/file.h"

namespace tally::cfg {

constexpr u64 kPageSize = 4096;

struct Bounds {
  // Fails if there is no such room.
  explicit Bounds(const elf::File& file);

  // The lowest page that the file loads, less `room_below`. It wraps around if the file starts at 0.
  u64 base = ~u64{0};
  u32 room_below = 0;         // 0 unless the file is so large that its copy cannot go after it
  u64 size = 0;               // from `base`
  u64 alignment = kPageSize;  // the greatest of any segment
  bool is_relocatable;
};

}  // namespace tally::cfg
