// BOLT damages three common kinds of debug info, and exits 0. Its input is changed to avoid each fault, and the changes
// are undone in its output.
//
// 1. It reads compressed sections as if they were plain, so they are decompressed.
//
// 2. It drops repeated entries from the file table of a DWARF 5 unit, but keeps the old numbers in the rows. GCC lists
// the unit's own file twice, so every later file takes the name of the next:
//
//   GCC:   0 prog.c   1 prog.c   2 stdlib.h
//   BOLT:  0 prog.c   1 stdlib.h
//
// So each repeated name gets a suffix of kMark bytes that makes it unique. In the output, they become terminators.
//
// 3. It writes 0 for each constant that is stored in an abbreviation (DW_FORM_implicit_const), as GCC stores many file
// numbers and sizes of types. So `DW_AT_byte_size implicit_const 8` becomes a flag with an unused attribute code, which
// BOLT copies. Neither form takes any room in .debug_info.
#include "tool/optimize/bolt_debug_info.h"

#include <llvm/DebugInfo/DWARF/DWARFContext.h>
#include <llvm/Object/Decompressor.h>
#include <llvm/Support/Endian.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/support/error.h"
#include "binary/symbols/dwarf_file.h"
#include "binary/symbols/line_header.h"

namespace tally::optimize {
namespace {

constexpr char kMark = '\x01';
// DWARF's attribute codes end at 0x3fff, and LLVM keeps them in 16 bits.
constexpr u64 kFirstUnusedCode = 0x4000;
constexpr u64 kLastUnusedCode = 0xffff;

void decompress_sections(const elf::File& file, ElfEditor& input) {
  for (const auto& [name, header] : file.sections()) {
    if ((header.sh_flags & SHF_COMPRESSED) == 0) continue;
    Elf64_Shdr& section = *input.find_section(name);
    auto decompressor = llvm::object::Decompressor::create(name, to_text(input.content(section)), true, true);
    llvm::SmallVector<u8, 0> plain;
    if (llvm::Error error = decompressor ? decompressor->resizeAndDecompress(plain) : decompressor.takeError()) {
      fail("cannot decompress {}: {}", name, llvm::toString(std::move(error)));
    }
    input.replace_content(section, plain);
    section.sh_flags &= ~u64{SHF_COMPRESSED};
    section.sh_addralign = 1;
  }
}

// Skips a list of folders or files in a DWARF 5 line table. Returns where each name's offset in .debug_line_str is.
std::vector<u64> read_name_positions(const llvm::DataExtractor& data, u64& position, llvm::dwarf::FormParams sizes) {
  using namespace llvm::dwarf;
  std::vector<std::pair<u64, u64>> fields(data.getU8(&position));
  for (auto& [content, form] : fields) {
    content = data.getULEB128(&position);
    form = data.getULEB128(&position);
  }
  std::vector<u64> names;
  for (u64 left = data.getULEB128(&position); left > 0 && !fields.empty(); --left) {
    for (const auto& [content, form] : fields) {
      if (content == DW_LNCT_path && form == DW_FORM_line_strp) names.push_back(position);
      llvm::DWARFFormValue::skipValue(static_cast<Form>(form), data, &position, sizes);
    }
  }
  return names;
}

// The new name of each file entry that needs one, by the position of its offset in .debug_line.
void choose_unique_names(llvm::DWARFUnit& unit, Bytes lines, std::map<u64, std::string>& renamed) {
  const auto offset = llvm::dwarf::toSectionOffset(unit.getUnitDIE().find(llvm::dwarf::DW_AT_stmt_list));
  if (!offset || !symbols::has_sound_line_header(lines, *offset)) return;
  const llvm::DWARFDebugLine::LineTable* table = unit.getContext().getLineTableForUnit(&unit);
  const char* unit_name = unit.getNonSkeletonUnitDIE().getShortName();
  const llvm::StringRef producer =
      llvm::dwarf::toStringRef(unit.getNonSkeletonUnitDIE().find(llvm::dwarf::DW_AT_producer));
  if (unit.getDWOId() && producer.starts_with("GNU"))
    fail("BOLT damages GCC's .dwo files; build without -gsplit-dwarf");
  if (table == nullptr || unit_name == nullptr) return;
  const llvm::DWARFDebugLine::Prologue& header = table->Prologue;
  if (header.getVersion() < 5 || header.FormParams.Format != llvm::dwarf::DWARF32) return;

  constexpr u64 kFixedHeaderSize = 18;
  u64 position = *offset + kFixedHeaderSize + header.StandardOpcodeLengths.size();
  const llvm::DataExtractor data(to_text(lines), true, unit.getAddressByteSize());
  read_name_positions(data, position, header.FormParams);
  const std::vector<u64> positions = read_name_positions(data, position, header.FormParams);
  if (positions.empty() || positions.size() != header.FileNames.size()) return;

  // BOLT takes any entry with the unit's own name for entry 0, whatever its folder.
  renamed[positions[0]] = unit_name;
  std::set<std::string> taken{unit_name};
  for (size_t index = 1; index < positions.size(); ++index) {
    std::string name = llvm::dwarf::toString(header.FileNames[index].Name, "");
    while (!taken.insert(name).second) renamed[positions[index]] = name += kMark;
  }
}

void make_file_names_unique(const std::string& path, ElfEditor& input) {
  Elf64_Shdr* lines = input.find_section(".debug_line");
  Elf64_Shdr* strings = input.find_section(".debug_line_str");
  if (lines == nullptr || strings == nullptr) return;
  std::map<u64, std::string> renamed;
  const elf::File file(input.bytes(), path);
  const symbols::DwarfFile dwarf(file, llvm::consumeError);
  for (const auto& unit : dwarf->compile_units()) choose_unique_names(*unit, input.content(*lines), renamed);

  // BOLT keeps the offsets in this section only if no string is in it twice.
  std::map<std::string_view, u64> offsets;
  for (ByteReader old(input.content(*strings), ".debug_line_str"); !old.at_end();) {
    const u64 offset = old.position();
    offsets.emplace(old.c_string(), offset);
  }
  ByteWriter text;
  text.append(input.content(*strings));
  for (const auto& [position, name] : renamed) {
    const auto [entry, is_new] = offsets.try_emplace(name, text.size());
    if (is_new) text.c_string(name);
    llvm::support::endian::write32le(&input.content(*lines)[position], entry->second);
  }
  input.replace_content(*strings, text.bytes());
}

using AttributeChange = std::function<void(AbbreviatedAttribute&)>;

void copy_abbreviation_table(ByteReader& in, ByteWriter& out, const AttributeChange& change) {
  while (const u64 code = in.uleb()) {
    out.uleb(code);
    out.uleb(in.uleb());      // the tag
    out.byte(in.read<u8>());  // whether it has children
    AbbreviatedAttribute attribute;
    do {
      attribute = {in.uleb(), in.uleb()};
      if (attribute.form == llvm::dwarf::DW_FORM_implicit_const) attribute.value = in.sleb();
      change(attribute);
      out.uleb(attribute.code);
      out.uleb(attribute.form);
      if (attribute.form == llvm::dwarf::DW_FORM_implicit_const) out.sleb(attribute.value);
    } while (attribute.code != 0);
  }
  out.uleb(0);
}

// Writes .debug_abbrev anew, and points each unit to the new place of its table.
void change_abbreviations(ElfEditor& file, const AttributeChange& change) {
  Elf64_Shdr* tables = file.find_section(".debug_abbrev");
  if (tables == nullptr) return;
  ByteReader in(file.content(*tables), ".debug_abbrev");
  ByteWriter out;
  std::map<u32, u32> new_offsets;
  for (const char* name : {".debug_info", ".debug_types"}) {
    const Elf64_Shdr* section = file.find_section(name);
    if (section == nullptr) continue;
    for (ByteReader units(file.content(*section), name); !units.at_end();) {
      const auto length = units.read<u32>();
      if (length == llvm::dwarf::DW_LENGTH_DWARF64) fail("BOLT cannot read 64-bit DWARF");
      const u64 end = units.position() + length;
      if (units.read<u16>() >= 5) units.take(2);
      u8* field = file.content(*section).data() + units.position();
      const auto [offsets, is_new] = new_offsets.try_emplace(units.read<u32>(), out.size());
      if (is_new) {
        in.seek(offsets->first);
        copy_abbreviation_table(in, out, change);
      }
      llvm::support::endian::write32le(field, offsets->second);
      units.seek(end);
    }
  }
  file.replace_content(*tables, out.bytes());
}

using Lines = std::set<std::pair<std::string_view, u32>>;

Lines lines_of(const symbols::Binary& binary) {
  Lines lines;
  binary.debug_info().for_each_line([&](const symbols::LineRange& range) {
    if (range.at.line != 0) lines.emplace(range.at.file, range.at.line);
  });
  return lines;
}

// The addresses of the functions whose symbols are unique.
std::map<std::string_view, u64> function_addresses(const elf::File& file) {
  std::map<std::string_view, u64> addresses;
  for (const elf::Symbol& symbol : file.symbols(SHT_SYMTAB)) {
    if (symbol.type != STT_FUNC || symbol.size == 0) continue;
    if (!addresses.try_emplace(symbol.name, symbol.address).second) addresses[symbol.name] = 0;
  }
  std::erase_if(addresses, [](const auto& entry) { return entry.second == 0; });
  return addresses;
}

std::string declaration_at(const symbols::Binary& binary, u64 address) {
  const std::vector<symbols::SourceFrame> frames = binary.debug_info().frames_at(address);
  if (frames.empty() || frames.back().function->line == 0) return {};
  return fmt::format("{}:{}", frames.back().function->file, frames.back().function->line);
}

}  // namespace

std::optional<std::string> debug_info_obstacle(const elf::File& file) {
  if (file.find_section(".zdebug_info") != nullptr) return "it is compressed in the old way; build with plain -gz";
  if (file.find_section(".gnu_debugaltlink") != nullptr) return "dwz has moved part of it; run dwz on the copy instead";
  if (file.find_section(".debug_info") == nullptr && file.find_section(".gnu_debuglink") != nullptr) {
    return "it is in a separate file; split it off the copy instead";
  }
  return std::nullopt;
}

HiddenConstants prepare_debug_info(const elf::File& file, ElfEditor& input) {
  decompress_sections(file, input);
  make_file_names_unique(file.name(), input);
  HiddenConstants hidden;
  std::map<AbbreviatedAttribute, u64> codes;
  change_abbreviations(input, [&](AbbreviatedAttribute& attribute) {
    // BOLT drops the data that this attribute points to, so it gets a code that means nothing.
    if (attribute.code == llvm::dwarf::DW_AT_GNU_locviews)
      attribute = {llvm::dwarf::DW_AT_hi_user, llvm::dwarf::DW_FORM_data4};
    if (attribute.form != llvm::dwarf::DW_FORM_implicit_const) return;
    const auto [entry, is_new] = codes.try_emplace(attribute, kFirstUnusedCode + codes.size());
    if (entry->second > kLastUnusedCode) fail("it has too many implicit constants for BOLT; build with -gdwarf-4");
    if (is_new) hidden.emplace(entry->second, attribute);
    attribute = {entry->second, llvm::dwarf::DW_FORM_flag_present};
  });
  return hidden;
}

void restore_debug_info(const HiddenConstants& hidden, ElfEditor& output) {
  if (const Elf64_Shdr* strings = output.find_section(".debug_line_str")) {
    std::ranges::replace(output.content(*strings), kMark, 0);
  }
  if (hidden.empty()) return;
  change_abbreviations(output, [&](AbbreviatedAttribute& attribute) {
    if (const auto found = hidden.find(attribute.code); found != hidden.end()) attribute = found->second;
  });
}

std::optional<std::string> debug_info_difference(const symbols::Binary& original, const symbols::Binary& copy) {
  const Lines old_lines = lines_of(original);
  const Lines new_lines = lines_of(copy);
  // Some lines go with the jumps and padding that BOLT removes.
  if (new_lines.size() < old_lines.size() / 2) return "BOLT lost most of its lines";
  for (const auto& [file, line] : new_lines) {
    if (!old_lines.contains({file, line})) return fmt::format("BOLT put code at {}:{}, which has none", file, line);
  }
  const std::map<std::string_view, u64> new_addresses = function_addresses(copy.elf());
  for (const auto& [symbol, old_address] : function_addresses(original.elf())) {
    const auto moved = new_addresses.find(symbol);
    if (moved == new_addresses.end()) continue;
    const std::string was = declaration_at(original, old_address);
    const std::string is = declaration_at(copy, moved->second);
    if (!was.empty() && !is.empty() && was != is) return fmt::format("BOLT moved {} from {} to {}", symbol, was, is);
  }
  return std::nullopt;
}

}  // namespace tally::optimize
