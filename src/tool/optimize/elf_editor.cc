// The hard part is adding a program header. The table must stay right behind the ELF header: `strip` destroys a file
// whose table is elsewhere, and kernels before Linux 5.18 miscompute its address. But the linker leaves no room there:
//
//   before:  ELF header | 13 headers | .interp  .note.* | .dynsym ... | code
//   after:   ELF header | 14 headers     |    unused    | .dynsym ... | code  .interp  .note.*
//
// The sections in the way are ones that only the loader reads, and that it finds through program headers or the dynamic
// section. So they can move to the end of the last segment.
#include "tool/optimize/elf_editor.h"

#include <algorithm>
#include <cstring>

#include "base/support/error.h"

namespace tally::optimize {
namespace {

// Moved bytes keep their position modulo this, and with it their alignment.
constexpr u64 kAlignment = 64;

bool is_read_only_by_loader(const Elf64_Shdr& section, std::string_view name) {
  const u32 type = section.sh_type;
  return name == ".interp" || type == SHT_NOTE || type == SHT_HASH || type == SHT_GNU_HASH || type == SHT_DYNSYM;
}

}  // namespace

ElfEditor::ElfEditor(const elf::File& file)
    : path_(file.name()),
      bytes_(file.bytes().begin(), file.bytes().end()),
      header_(file.header()),
      segments_(file.segments()) {
  for (const elf::Section& section : file.sections()) {
    sections_.push_back(section.header);
    section_names_.emplace_back(section.name);
  }
}

Elf64_Shdr* ElfEditor::find_section(std::string_view name) {
  const auto found = std::ranges::find(section_names_, name);
  return found == section_names_.end() ? nullptr : &sections_[found - section_names_.begin()];
}

std::span<u8> ElfEditor::content(const Elf64_Shdr& section) {
  slice(bytes_, section.sh_offset, section.sh_size, path_);
  return std::span(bytes_).subspan(section.sh_offset, section.sh_size);
}

void ElfEditor::replace_content(Elf64_Shdr& section, Bytes bytes) {
  bytes_.resize(align_up(bytes_.size(), kAlignment));
  section.sh_offset = bytes_.size();
  section.sh_size = bytes.size();
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
}

void ElfEditor::rename(Elf64_Shdr& section, std::string_view name) {
  Elf64_Shdr& table = sections_.at(header_.e_shstrndx == SHN_XINDEX ? sections_[0].sh_link : header_.e_shstrndx);
  ByteWriter names;
  names.append(content(table));
  section.sh_name = names.size();
  names.c_string(name);
  replace_content(table, names.bytes());
}

void ElfEditor::add_segments(const std::vector<Elf64_Phdr>& added) {
  const u64 old_end = header_.e_phoff + segments_.size() * sizeof(Elf64_Phdr);
  // GNU ld describes .note.gnu.property twice, and loaders use only PT_GNU_PROPERTY.
  if (const auto found = std::ranges::find(segments_, u32{PT_GNU_PROPERTY}, &Elf64_Phdr::p_type);
      found != segments_.end()) {
    std::erase_if(segments_, [property = *found](const Elf64_Phdr& segment) {
      return segment.p_type == PT_NOTE && segment.p_offset == property.p_offset &&
             segment.p_filesz == property.p_filesz;
    });
  }
  const u64 new_end = header_.e_phoff + (segments_.size() + added.size()) * sizeof(Elf64_Phdr);
  // A segment of several notes moves as a whole.
  u64 end = new_end;
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_NOTE && segment.p_offset < new_end)
      end = std::max(end, segment.p_offset + segment.p_filesz);
  }
  u64 first = end;
  u64 last = old_end;
  for (size_t index = 0; index < sections_.size(); ++index) {
    const Elf64_Shdr& section = sections_[index];
    if (section.sh_offset < old_end || section.sh_offset >= end) continue;
    if (!is_read_only_by_loader(section, section_names_[index])) {
      fail("there is no room for another program header before {}; link with -Wl,--build-id", section_names_[index]);
    }
    first = std::min(first, section.sh_offset);
    last = std::max(last, section.sh_offset + section.sh_size);
  }
  if (first < last) move_to_last_segment(first, last);

  segments_.insert(segments_.end(), added.begin(), added.end());
  header_.e_phnum = segments_.size();
  for (Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_PHDR) segment.p_filesz = segment.p_memsz = new_end - header_.e_phoff;
  }
}

// `start` and `end` are file offsets.
void ElfEditor::move_to_last_segment(u64 start, u64 end) {
  Elf64_Phdr& last = *std::ranges::max_element(
      segments_, {}, [](const Elf64_Phdr& segment) { return segment.p_type == PT_LOAD ? segment.p_vaddr : 0; });
  if (last.p_filesz != last.p_memsz) fail("there is no room for another program header, and no segment to move to");
  const u64 old_end = last.p_offset + last.p_filesz;
  const u64 new_start = old_end + (start - old_end) % kAlignment;
  const u64 new_address = last.p_vaddr + (new_start - last.p_offset);
  std::vector<u8> inserted(align_up(new_start - old_end + end - start, kAlignment));
  std::ranges::copy(slice(bytes_, start, end - start, path_), inserted.data() + (new_start - old_end));
  bytes_.insert(bytes_.begin() + static_cast<i64>(old_end), inserted.begin(), inserted.end());
  last.p_filesz = last.p_memsz = new_start + (end - start) - last.p_offset;

  if (header_.e_shoff >= old_end) header_.e_shoff += inserted.size();
  u64 old_address = 0;
  for (Elf64_Shdr& section : sections_) {
    if (section.sh_offset >= old_end && (section.sh_flags & SHF_ALLOC) == 0) {
      section.sh_offset += inserted.size();
    } else if (section.sh_offset >= start && section.sh_offset < end) {
      old_address = section.sh_addr - (section.sh_offset - start);
      section.sh_addr = new_address + (section.sh_offset - start);
      section.sh_offset += new_start - start;
    }
  }
  for (Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD || segment.p_offset < start || segment.p_offset >= end) continue;
    segment.p_vaddr = segment.p_paddr = new_address + (segment.p_offset - start);
    segment.p_offset += new_start - start;
  }
  update_dynamic_section(old_address, end - start, new_address);
}

void ElfEditor::update_dynamic_section(u64 old_address, u64 size, u64 new_address) {
  const Elf64_Shdr* section = find_section(".dynamic");
  if (section == nullptr) return;
  for (std::span<u8> rest = content(*section); rest.size() >= sizeof(Elf64_Dyn);
       rest = rest.subspan(sizeof(Elf64_Dyn))) {
    auto entry = ByteReader(rest, path_).read<Elf64_Dyn>();
    const bool names_table = entry.d_tag == DT_HASH || entry.d_tag == DT_GNU_HASH || entry.d_tag == DT_SYMTAB;
    if (!names_table || entry.d_un.d_ptr - old_address >= size) continue;
    entry.d_un.d_ptr += new_address - old_address;
    std::memcpy(rest.data(), &entry, sizeof entry);
  }
}

Bytes ElfEditor::bytes() {
  std::memcpy(bytes_.data(), &header_, sizeof header_);
  std::memcpy(bytes_.data() + header_.e_phoff, segments_.data(), segments_.size() * sizeof(Elf64_Phdr));
  std::memcpy(bytes_.data() + header_.e_shoff, sections_.data(), sections_.size() * sizeof(Elf64_Shdr));
  return bytes_;
}

}  // namespace tally::optimize
