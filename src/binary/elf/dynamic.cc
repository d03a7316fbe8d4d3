#include "binary/elf/dynamic.h"

#include <algorithm>

namespace tally::elf {
namespace {

constexpr size_t kMaxEntries = 4096;

}  // namespace

Dynamic::Dynamic(const File& file) : file_(file) {
  const Elf64_Phdr* segment = file.find_segment(PT_DYNAMIC);
  if (segment == nullptr) return;
  for (ByteReader in(file.loaded_from(segment->p_vaddr), file.name()); in.remaining() >= sizeof(Elf64_Dyn);) {
    const auto entry = in.read<Elf64_Dyn>();
    if (entry.d_tag == DT_NULL) return;
    if (entries_.size() == kMaxEntries) fail_damaged(file.name());
    entries_.push_back(entry);
  }
}

std::optional<u64> Dynamic::value(i64 tag) const {
  const auto found = std::ranges::find(entries_, tag, &Elf64_Dyn::d_tag);
  return found == entries_.end() ? std::nullopt : std::optional(found->d_un.d_val);
}

ByteReader Dynamic::table(i64 address_tag, std::optional<i64> size_tag) const {
  const std::optional<u64> address = value(address_tag);
  const Bytes rest = address ? file_.loaded_from(*address) : Bytes();
  return {size_tag && address ? slice(rest, 0, value(*size_tag).value_or(0), file_.name()) : rest, file_.name()};
}

std::string_view Dynamic::string(u64 offset) const {
  ByteReader in = table(DT_STRTAB);
  in.seek(offset);
  return in.c_string();
}

Symbol Dynamic::symbol(u32 index) const {
  ByteReader in = table(DT_SYMTAB);
  in.seek(index * sizeof(Elf64_Sym));
  const auto raw = in.read<Elf64_Sym>();
  return {string(raw.st_name),
          raw.st_value,
          raw.st_size,
          static_cast<u8>(ELF64_ST_TYPE(raw.st_info)),
          static_cast<u8>(ELF64_ST_BIND(raw.st_info)),
          section_index(raw.st_shndx)};
}

u32 Dynamic::symbol_count() const {
  if (ByteReader in = table(DT_HASH); !in.at_end()) return in.read<u64>() >> 32;
  ByteReader in = table(DT_GNU_HASH);
  if (in.at_end()) return 0;
  const u32 buckets = in.read<u32>();
  const u32 first_hashed = in.read<u32>();
  const u32 filter_words = in.read<u32>();
  in.take(sizeof(u32) + filter_words * sizeof(u64));
  u32 last = 0;
  for (u32 i = 0; i < buckets; i++) last = std::max(last, in.read<u32>());
  if (last < first_hashed) return first_hashed;
  // The lowest bit marks the end of the last chain.
  in.take((last - first_hashed) * sizeof(u32));
  while ((in.read<u32>() & 1) == 0) last++;
  return last + 1;
}

std::vector<Symbol> Dynamic::symbols() const {
  std::vector<Symbol> all;
  for (u32 i = 0, count = symbol_count(); i < count; i++) all.push_back(symbol(i));
  return all;
}

std::vector<Relocation> Dynamic::relocations(u32 relative_type) const {
  std::vector<Relocation> all;
  const auto add_packed = [&](u64 address) {
    all.push_back({address, relative_type, 0, ByteReader(file_.loaded_from(address), file_.name()).read<i64>()});
  };
  u64 next = 0;
  for (ByteReader in = table(DT_RELR, DT_RELRSZ); !in.at_end();) {
    const u64 word = in.read<u64>();
    const bool is_bitmap = (word & 1) != 0;
    if (!is_bitmap) add_packed(word);
    for (int bit = 1; is_bitmap && bit < 64; bit++) {
      if ((word >> bit & 1) != 0) add_packed(next + (bit - 1) * sizeof word);
    }
    next = is_bitmap ? next + 63 * sizeof word : word + sizeof word;
  }
  for (ByteReader in : {table(DT_RELA, DT_RELASZ), table(DT_JMPREL, DT_PLTRELSZ)}) {
    while (!in.at_end()) {
      const auto raw = in.read<Elf64_Rela>();
      all.push_back({raw.r_offset, static_cast<u32>(ELF64_R_TYPE(raw.r_info)),
                     static_cast<u32>(ELF64_R_SYM(raw.r_info)), raw.r_addend});
    }
  }
  return all;
}

std::string interpreter_of(const File& file) {
  const Elf64_Phdr* segment = file.find_segment(PT_INTERP);
  if (segment == nullptr) return {};
  return std::string(ByteReader(file.content(*segment), file.name()).c_string());
}

}  // namespace tally::elf
