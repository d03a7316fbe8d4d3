#include "qemu/decode/vector_table.h"

#include <algorithm>
#include <set>

namespace tally::guest {
namespace {

// The table holds the first stack pointer, the reset address, and then the handlers, with their Thumb bit.
void read_table(const Image& image, u64 address, u64 size, std::vector<Vector>& vectors) {
  constexpr u64 kAlignment = 128;
  constexpr u64 kMaxEntries = 512;
  constexpr u32 kReservedEntries = 0x2780;  // vendors keep checksums in these
  const auto is_handler = [&](u32 word) { return word % 2 == 1 && !image.bytes_at(word - 1).empty(); };

  ByteReader in(image.bytes_at(address), "the vector table");
  size = std::min({size, in.remaining(), 4 * kMaxEntries});
  if (address % kAlignment != 0 || size < 12 || in.read<u32>() % 4 != 0) return;
  const auto reset = in.read<u32>();
  if (reset != 0 && !is_handler(reset)) return;
  for (u32 number = 2; in.position() + 4 <= size; number++) {
    const auto word = in.read<u32>();
    if (word == 0 || word == reset || (number < 32 && (kReservedEntries >> number & 1) != 0)) continue;
    if (!is_handler(word)) break;
    if (word > address) size = std::min(size, word - address);
    vectors.push_back({word - 1U, number});
  }
}

bool names_vectors(std::string_view name) {
  return name.find("vector") != std::string_view::npos || name.find("Vector") != std::string_view::npos ||
         name.ends_with("intvec");
}

// A segment may start with the ELF header, before its first section.
u64 lowest_address(const Image& image) {
  if (image.elf() == nullptr || image.elf()->sections().empty()) return image.segments()[0].address;
  u64 lowest = ~u64{0};
  for (const elf::Section& section : image.elf()->sections()) {
    const Elf64_Shdr& header = section.header;
    if (header.sh_type != SHT_PROGBITS || (header.sh_flags & SHF_ALLOC) == 0 || header.sh_size == 0) continue;
    lowest = std::min(lowest, header.sh_addr);
  }
  return lowest;
}

}  // namespace

std::vector<Vector> cortex_m_vectors(const Image& image) {
  std::vector<Vector> vectors;
  std::set<u64> tables;
  const auto add = [&](u64 address, u64 size) {
    if (tables.insert(address).second) read_table(image, address, size, vectors);
  };
  if (const elf::File* elf = image.elf()) {
    for (const elf::Symbol& symbol : elf->symbols(SHT_SYMTAB)) {
      if (symbol.type == STT_OBJECT && names_vectors(symbol.name)) add(symbol.address, symbol.size);
    }
    for (const elf::Section& section : elf->sections()) {
      if (names_vectors(section.name)) add(section.header.sh_addr, section.header.sh_size);
    }
  }
  add(lowest_address(image), ~u64{0});
  return vectors;
}

}  // namespace tally::guest
