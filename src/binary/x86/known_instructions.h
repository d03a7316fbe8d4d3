// Decoding takes a third of a rewriting, and compiled code repeats few instructions. So short ones are remembered by
// their bytes, less the offset that ends a branch or a RIP-relative access. No instruction is the start of another, so
// any remembered bytes that the code starts with are the right ones.
#pragma once

#include <cstring>
#include <vector>

#include "binary/x86/instruction.h"

namespace tally::x86 {

class KnownInstructions {
 public:
  static constexpr size_t kBytesNeeded = 16;

  std::optional<Decoded> find(Bytes bytes, u32 address) const {
    for (u8 size = 1; size <= kMaxKeySize; size++) {
      const u64 key = key_of(bytes, size);
      const Entry& entry = entries_[slot_of(key, size)];
      if (entry.key != key || entry.key_size != size) continue;
      Decoded decoded = entry.decoded;
      Instruction& found = decoded.instruction;
      found.address = address;
      if (found.length != size) {
        const i32 offset =
            found.length - size == 1 ? static_cast<i8>(bytes[size]) : static_cast<i32>(key_of(bytes.subspan(size), 4));
        found.value = static_cast<i32>(found.end() + offset);
      }
      return decoded;
    }
    return std::nullopt;
  }

  void add(Bytes bytes, const Decoded& decoded, u8 immediate_offset) {
    const Instruction& instruction = decoded.instruction;
    u8 size = instruction.length;
    if (instruction.has_target() || instruction.has(kRipRelative)) {
      size = instruction.has_target() ? immediate_offset : instruction.field;
      const int rest = instruction.length - size;
      if ((rest != 1 && rest != 4) || instruction.stack != StackEffect::none) return;
    }
    if (size <= kMaxKeySize) entries_[slot_of(key_of(bytes, size), size)] = {key_of(bytes, size), size, decoded};
  }

 private:
  static constexpr int kSlotBits = 14;
  static constexpr u8 kMaxKeySize = sizeof(u64);

  struct Entry {
    u64 key = 0;
    u8 key_size = 0;
    Decoded decoded;
  };

  static u64 key_of(Bytes bytes, u8 size) {
    u64 word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    return word << (64 - 8 * size) >> (64 - 8 * size);
  }
  static size_t slot_of(u64 key, u8 size) { return (key * 8 + size) * 0x9e3779b97f4a7c15 >> (64 - kSlotBits); }

  std::vector<Entry> entries_{size_t{1} << kSlotBits};
};

}  // namespace tally::x86
