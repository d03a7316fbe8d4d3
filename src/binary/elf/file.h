// A bounds-checked view of a little-endian ELF file. 32-bit headers are widened to their 64-bit forms.
#pragma once

#include <elf.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/support/bytes.h"

namespace tally::elf {

struct Section {
  std::string_view name;
  Elf64_Shdr header;
};

// The section of an absolute or common symbol. ELF's own numbers for those are real sections in a very large file.
constexpr u32 kNoSection = ~u32{0};

inline u32 section_index(u16 stated) { return stated >= SHN_LORESERVE ? kNoSection : stated; }

struct Symbol {
  std::string_view name;
  u64 address;
  u64 size;
  u8 type;      // STT_*
  u8 binding;   // STB_*
  u32 section;  // an index, SHN_UNDEF or kNoSection
};

struct Note {
  std::string_view owner;
  u32 type;
  Bytes content;
};

bool has_elf_magic(Bytes bytes);

class File {
 public:
  // `bytes` must outlive the view. Fails if they are not ELF, or if the headers or segments lie outside them.
  File(Bytes bytes, std::string name);

  const std::string& name() const { return name_; }
  Bytes bytes() const { return bytes_; }
  bool is_64_bit() const { return header_.e_ident[EI_CLASS] == ELFCLASS64; }
  const Elf64_Ehdr& header() const { return header_; }
  const std::vector<Elf64_Phdr>& segments() const { return segments_; }
  const std::vector<Section>& sections() const { return sections_; }

  // False for a separate debug file, which has its binary's headers and build id but none of its instructions.
  bool has_code() const;

  const Elf64_Phdr* find_segment(u32 type) const;
  const Section* find_section(std::string_view name) const;
  Bytes content(const Section& section) const;
  Bytes content(const Elf64_Phdr& segment) const;

  // The file offset of the byte loaded at a link-time address.
  std::optional<u64> offset_of(u64 address) const;
  // The loaded bytes from `address` to the end of their segment's file content; empty if there are none.
  Bytes loaded_from(u64 address) const;

  // The entries of the SHT_SYMTAB or SHT_DYNSYM section, in file order.
  std::vector<Symbol> symbols(u32 section_type) const;
  std::vector<Note> notes() const;
  // In hex; empty if the file has none.
  std::string build_id() const;

 private:
  template <typename Header, typename Segment, typename SectionHeader>
  void read_headers();
  template <typename SectionHeader>
  void read_sections();
  template <typename Segment>
  void read_segments();
  const Elf64_Phdr* segment_loading(u64 address) const;

  Bytes bytes_;
  std::string name_;
  Elf64_Ehdr header_{};
  std::vector<Elf64_Phdr> segments_;
  std::vector<Section> sections_;
};

}  // namespace tally::elf
