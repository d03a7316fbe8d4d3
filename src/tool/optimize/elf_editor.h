// Small changes to a 64-bit ELF file in memory. No code or data that the program refers to moves.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "binary/elf/file.h"

namespace tally::optimize {

class ElfEditor {
 public:
  explicit ElfEditor(const elf::File& file);

  // Null if there is none. Sections are known by the names that they had in the original file.
  Elf64_Shdr* find_section(std::string_view name);
  // Valid until the next change of a section's size.
  std::span<u8> content(const Elf64_Shdr& section);

  // Only for a section that is not loaded. The old content stays in the file, unused.
  void replace_content(Elf64_Shdr& section, Bytes bytes);
  void rename(Elf64_Shdr& section, std::string_view name);

  // Lengthens the table of program headers where it is. Fails if the sections behind it cannot make room.
  void add_segments(const std::vector<Elf64_Phdr>& added);

  // The whole file, with the changed headers.
  Bytes bytes();

 private:
  void move_to_last_segment(u64 start, u64 end);
  void update_dynamic_section(u64 old_address, u64 size, u64 new_address);

  std::string path_;
  std::vector<u8> bytes_;
  Elf64_Ehdr header_;
  std::vector<Elf64_Phdr> segments_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<std::string> section_names_;
};

}  // namespace tally::optimize
