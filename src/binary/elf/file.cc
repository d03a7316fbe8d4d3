#include "binary/elf/file.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/text.h"

namespace tally::elf {
namespace {

constexpr size_t kMaxSegments = 1024;

std::string_view string_at(Bytes table, u64 offset, std::string_view what) {
  ByteReader reader(table, what);
  reader.seek(offset);
  return reader.c_string();
}

// `large_indexes` has a word for each symbol, for the section numbers that do not fit a symbol's own 16 bits.
template <typename RawSymbol>
std::vector<Symbol> read_symbols(Bytes table, Bytes names, Bytes large_indexes, std::string_view what) {
  std::vector<Symbol> symbols;
  symbols.reserve(table.size() / sizeof(RawSymbol));
  for (ByteReader reader(table, what); reader.remaining() >= sizeof(RawSymbol);) {
    const auto raw = reader.read<RawSymbol>();
    u32 section = section_index(raw.st_shndx);
    if (raw.st_shndx == SHN_XINDEX) {
      section = ByteReader(slice(large_indexes, symbols.size() * sizeof(u32), sizeof(u32), what), what).read<u32>();
    }
    symbols.push_back({string_at(names, raw.st_name, what), raw.st_value, raw.st_size,
                       static_cast<u8>(ELF64_ST_TYPE(raw.st_info)), static_cast<u8>(ELF64_ST_BIND(raw.st_info)),
                       section});
  }
  return symbols;
}

// Stops at the first malformed note, as the loader does.
void read_notes(Bytes bytes, u64 alignment, std::vector<Note>& notes) {
  alignment = alignment == 8 ? 8 : 4;
  for (u64 start = 0; start + sizeof(Elf64_Nhdr) <= bytes.size();) {
    const auto header = ByteReader(bytes.subspan(start), "a note").read<Elf64_Nhdr>();
    const u64 content = align_up(start + sizeof header + header.n_namesz, alignment);
    if (content + header.n_descsz > bytes.size()) return;
    const std::string_view owner = to_text(bytes.subspan(start + sizeof header, header.n_namesz));
    notes.push_back({owner.substr(0, owner.find('\0')), header.n_type, bytes.subspan(content, header.n_descsz)});
    start = align_up(content + header.n_descsz, alignment);
  }
}

}  // namespace

bool has_elf_magic(Bytes bytes) { return to_text(bytes).starts_with(ELFMAG); }

File::File(Bytes bytes, std::string name) : bytes_(bytes), name_(std::move(name)) {
  if (!has_elf_magic(bytes)) fail("{} is not an ELF file", name_);
  const Bytes ident = slice(bytes, 0, EI_NIDENT, name_);
  if (ident[EI_DATA] == ELFDATA2MSB) fail("{} is for a big-endian CPU, which tally does not support", name_);
  if (ident[EI_CLASS] == ELFCLASS64) {
    read_headers<Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr>();
  } else if (ident[EI_CLASS] == ELFCLASS32) {
    read_headers<Elf32_Ehdr, Elf32_Phdr, Elf32_Shdr>();
  } else {
    fail_damaged(name_);
  }
}

template <typename Header, typename Segment, typename SectionHeader>
void File::read_headers() {
  ByteReader reader(bytes_, name_);
  const auto h = reader.read<Header>();
  header_ = {{},        h.e_type,   h.e_machine,   h.e_version, h.e_entry,     h.e_phoff, h.e_shoff,
             h.e_flags, h.e_ehsize, h.e_phentsize, h.e_phnum,   h.e_shentsize, h.e_shnum, h.e_shstrndx};
  std::ranges::copy(h.e_ident, header_.e_ident);
  read_sections<SectionHeader>();
  read_segments<Segment>();
}

template <typename Segment>
void File::read_segments() {
  const Elf64_Ehdr& h = header_;
  ByteReader reader(bytes_, name_);
  // In the debug files that eu-strip writes, the segments still state the offsets and sizes of the binary.
  const bool has_content = has_code();
  if (h.e_phnum > kMaxSegments) fail("{} has {} segments; the limit is {}", name_, h.e_phnum, kMaxSegments);
  if (h.e_phnum > 0 && h.e_phentsize != sizeof(Segment)) fail_damaged(name_);
  for (u64 i = 0; i < h.e_phnum; i++) {
    reader.seek(h.e_phoff + i * sizeof(Segment));
    const auto p = reader.read<Segment>();
    segments_.push_back(
        {p.p_type, p.p_flags, p.p_offset, p.p_vaddr, p.p_paddr, has_content ? p.p_filesz : 0, p.p_memsz, p.p_align});
    if (p.p_type != PT_LOAD) continue;
    content(segments_.back());
    if (p.p_filesz > p.p_memsz || u64{p.p_vaddr} + p.p_memsz < p.p_vaddr) fail_damaged(name_);
  }
}

template <typename SectionHeader>
void File::read_sections() {
  const Elf64_Ehdr& h = header_;
  ByteReader reader(bytes_, name_);
  if (h.e_shoff == 0) return;
  if (h.e_shentsize != sizeof(SectionHeader)) fail_damaged(name_);
  // With more sections than the header's fields hold, section 0 has the real values.
  reader.seek(h.e_shoff);
  const auto first = reader.read<SectionHeader>();
  const u64 count = h.e_shnum != 0 ? h.e_shnum : first.sh_size;
  const u64 names_index = h.e_shstrndx != SHN_XINDEX ? h.e_shstrndx : first.sh_link;
  reader.seek(h.e_shoff);
  for (u64 i = 0; i < count; i++) {
    const auto s = reader.read<SectionHeader>();
    sections_.push_back({{},
                         {s.sh_name, s.sh_type, s.sh_flags, s.sh_addr, s.sh_offset, s.sh_size, s.sh_link, s.sh_info,
                          s.sh_addralign, s.sh_entsize}});
  }
  if (names_index == SHN_UNDEF) return;
  if (names_index >= count) fail_damaged(name_);
  const Bytes names = content(sections_[names_index]);
  for (Section& section : sections_) section.name = string_at(names, section.header.sh_name, name_);
}

bool File::has_code() const {
  bool has_emptied_code = false;
  for (const Section& section : sections_) {
    if ((section.header.sh_flags & SHF_EXECINSTR) == 0) continue;
    if (section.header.sh_type != SHT_NOBITS) return true;
    has_emptied_code = true;
  }
  return !has_emptied_code;
}

const Elf64_Phdr* File::find_segment(u32 type) const {
  const auto found = std::ranges::find(segments_, type, &Elf64_Phdr::p_type);
  return found == segments_.end() ? nullptr : &*found;
}

const Section* File::find_section(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &Section::name);
  return found == sections_.end() ? nullptr : &*found;
}

Bytes File::content(const Section& section) const {
  if (section.header.sh_type == SHT_NOBITS) return {};
  return slice(bytes_, section.header.sh_offset, section.header.sh_size, name_);
}

Bytes File::content(const Elf64_Phdr& segment) const {
  return segment.p_filesz == 0 ? Bytes() : slice(bytes_, segment.p_offset, segment.p_filesz, name_);
}

const Elf64_Phdr* File::segment_loading(u64 address) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz) return &segment;
  }
  return nullptr;
}

std::optional<u64> File::offset_of(u64 address) const {
  const Elf64_Phdr* segment = segment_loading(address);
  if (segment == nullptr) return std::nullopt;
  return segment->p_offset + (address - segment->p_vaddr);
}

Bytes File::loaded_from(u64 address) const {
  const Elf64_Phdr* segment = segment_loading(address);
  return segment == nullptr ? Bytes() : content(*segment).subspan(address - segment->p_vaddr);
}

std::vector<Symbol> File::symbols(u32 section_type) const {
  const auto table = std::ranges::find(sections_, section_type, [](const Section& s) { return s.header.sh_type; });
  if (table == sections_.end()) return {};
  if (table->header.sh_link >= sections_.size()) fail_damaged(name_);
  const Bytes names = content(sections_[table->header.sh_link]);
  const auto indexes = std::ranges::find_if(sections_, [&](const Section& section) {
    return section.header.sh_type == SHT_SYMTAB_SHNDX && section.header.sh_link == table - sections_.begin();
  });
  const auto read = is_64_bit() ? read_symbols<Elf64_Sym> : read_symbols<Elf32_Sym>;
  return read(content(*table), names, indexes != sections_.end() ? content(*indexes) : Bytes(), name_);
}

std::vector<Note> File::notes() const {
  std::vector<Note> notes;
  for (const Section& section : sections_) {
    if (section.header.sh_type == SHT_NOTE) read_notes(content(section), section.header.sh_addralign, notes);
  }
  if (!notes.empty()) return notes;
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_NOTE) read_notes(content(segment), segment.p_align, notes);
  }
  return notes;
}

std::string File::build_id() const {
  for (const Note& note : notes()) {
    if (note.owner == "GNU" && note.type == NT_GNU_BUILD_ID) return to_hex(note.content);
  }
  return {};
}

}  // namespace tally::elf
