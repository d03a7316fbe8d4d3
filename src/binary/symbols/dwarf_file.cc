#include "binary/symbols/dwarf_file.h"

#include <llvm/Support/Compression.h>
#include <llvm/Support/Endian.h>

#include <algorithm>
#include <map>

#include "base/support/error.h"

namespace tally::symbols {
namespace {

constexpr std::string_view kPositionSections[] = {"abbrev",   "addr",   "cu_index", "info", "line",
                                                  "line_str", "ranges", "rnglists", "str",  "str_offsets"};

// A damaged size must not take all memory. zlib cannot shrink data this much, and no real section shrinks so in zstd.
constexpr u64 kMaxCompressionRatio = 2048;

// "debug_info" for .debug_info and .zdebug_info, and "debug_info.dwo" likewise. Empty if the section is not wanted.
std::string llvm_section_name(std::string_view name, DwarfFile::Sections wanted) {
  if (!name.starts_with(".debug_") && !name.starts_with(".zdebug_")) return "";
  name.remove_prefix(name.find('_') + 1);
  const bool is_wanted = wanted == DwarfFile::Sections::all ||
                         std::ranges::count(kPositionSections, name.substr(0, name.find(".dwo"))) > 0;
  return is_wanted ? "debug_" + std::string(name) : "";
}

// clang's DWARF 5 states ranges as offsets from an entry of .debug_addr. If the linker dropped that code the entry is
// 0, and the ranges cover real code near the start of the file. LLVM skips ranges whose base is all ones.
std::string with_tombstones(std::string_view addresses, size_t size) {
  std::string changed(addresses);
  for (size_t at = 0; at + size <= changed.size(); at += size) {
    if (addresses.substr(at, size).find_first_not_of('\0') == std::string::npos)
      changed.replace(at, size, size, '\xff');
  }
  return changed;
}

}  // namespace

SectionContent::SectionContent(const elf::File& file, const elf::Section& section) : stored_(file.content(section)) {
  const std::string what = fmt::format("{} of {}", section.name, file.name());
  ByteReader reader(stored_, what);
  u32 method = ELFCOMPRESS_ZLIB;
  u64 size = 0;
  const auto read_header = [&](auto header) {
    header = reader.read<decltype(header)>();
    method = header.ch_type;
    size = header.ch_size;
  };
  if ((section.header.sh_flags & SHF_COMPRESSED) != 0) {
    file.is_64_bit() ? read_header(Elf64_Chdr()) : read_header(Elf32_Chdr());
  } else if (section.name.starts_with(".zdebug_") && to_text(stored_).starts_with("ZLIB")) {
    reader.take(4);
    size = llvm::support::endian::read64be(reader.take(sizeof size).data());
  } else {
    return;
  }
  constexpr u32 kZstd = 2;  // older C libraries do not define ELFCOMPRESS_ZSTD
  if (method != ELFCOMPRESS_ZLIB && method != kZstd) fail("{} is compressed in an unknown way", what);
  const Bytes packed = reader.take(reader.remaining());
  if (size / kMaxCompressionRatio > packed.size()) fail_damaged(what);
  stored_ = {};
  unpacked_.resize(size);
  const auto type = method == kZstd ? llvm::DebugCompressionType::Zstd : llvm::DebugCompressionType::Zlib;
  if (llvm::errorToBool(llvm::compression::decompress(type, {packed.data(), packed.size()}, unpacked_.data(), size))) {
    fail_damaged(what);
  }
}

LinkedCode::LinkedCode(const elf::File& file) {
  for (const auto& [name, header] : file.sections()) {
    if ((header.sh_flags & SHF_EXECINSTR) != 0) sections_.paint(header.sh_addr, header.sh_addr + header.sh_size, true);
  }
  has_function_at_zero_ =
      sections_.find(0) != nullptr && std::ranges::any_of(file.symbols(SHT_SYMTAB), [](const elf::Symbol& symbol) {
        return symbol.type == STT_FUNC && symbol.section != SHN_UNDEF && symbol.address <= 1;
      });
}

DwarfFile::DwarfFile(const elf::File& file, const std::function<void(llvm::Error)>& on_error, Sections wanted)
    : code_(file) {
  const u8 address_size = file.is_64_bit() ? 8 : 4;
  std::map<std::string, std::string_view> contents;
  for (const elf::Section& section : file.sections()) {
    const std::string name = llvm_section_name(section.name, wanted);
    if (name.empty()) continue;
    try {
      std::string_view content = to_text(sections_.emplace_back(file, section).bytes());
      if (name == "debug_addr" && wanted != Sections::all && !is_live(0)) {
        content = changed_sections_.emplace_back(with_tombstones(content, address_size));
      }
      // A .dwo file can have a further .debug_info.dwo section for each type. The one with the code comes last.
      contents[name] = content;
    } catch (const Error& error) {
      on_error(llvm::createStringError(error.what()));
    }
  }
  llvm::StringMap<std::unique_ptr<llvm::MemoryBuffer>> buffers;
  for (const auto& [name, content] : contents) buffers[name] = llvm::MemoryBuffer::getMemBuffer(content, name, false);
  context_ = llvm::DWARFContext::create(buffers, address_size, true, on_error, on_error);
}

}  // namespace tally::symbols
