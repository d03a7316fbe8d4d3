// BOLT keeps the order of a unit's entries, so the Nth entry of the original is the Nth entry of the copy. LLVM 19
// cannot decode the operations that matter here, and is only asked for the lengths of the others.
#include "tool/optimize/dwarf_references.h"

#include <llvm/DebugInfo/DWARF/DWARFContext.h>
#include <llvm/DebugInfo/DWARF/DWARFDebugLoc.h>
#include <llvm/DebugInfo/DWARF/DWARFExpression.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/LEB128.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/support/error.h"
#include "binary/symbols/dwarf_file.h"

namespace tally::optimize {
namespace {

using NewOffsets = std::unordered_map<u64, u64>;

// The operands of each operation, standard and GNU: S and U are 4-byte references from the start of the section and of
// the unit, T is a type's offset in the unit as a LEB128, n is any other LEB128, b a byte, and d a block of bytes.
const std::map<u8, std::string_view> kOperands{
    {0xa0, "Sn"}, {0xf2, "Sn"},  // implicit_pointer
    {0xa3, "n"},  {0xf3, "n"},   // entry_value; the operations that it holds follow
    {0xa4, "Td"}, {0xf4, "Td"},  // const_type
    {0xa5, "nT"}, {0xf5, "nT"},  // regval_type
    {0xa6, "bT"}, {0xf6, "bT"},  // deref_type
    {0xa8, "T"},  {0xf7, "T"},   // convert
    {0xa9, "T"},  {0xf9, "T"},   // reinterpret
    {0xf0, ""},                  // GNU_uninit
    {0xfa, "U"},                 // GNU_parameter_ref
    {0xfd, "S"},                 // GNU_variable_value
};

class UnitUpdater {
 public:
  UnitUpdater(llvm::DWARFUnit& unit, u64 old_unit_offset, const NewOffsets& new_offsets, ElfEditor& file)
      : unit_(unit), old_unit_offset_(old_unit_offset), new_offsets_(new_offsets), file_(file) {}

  void update(const llvm::DWARFAttribute& attribute) {
    const llvm::DWARFFormValue& value = attribute.Value;
    if (value.getForm() == llvm::dwarf::DW_FORM_exprloc) {
      const u64 size = value.getAsBlock().value_or(llvm::ArrayRef<u8>()).size();
      update_expression(section(".debug_info").subspan(attribute.Offset + attribute.ByteSize - size, size));
    } else if (attribute.Attr == llvm::dwarf::DW_AT_location) {
      std::optional<u64> list = value.getAsSectionOffset();
      if (list && value.getForm() == llvm::dwarf::DW_FORM_loclistx) list = unit_.getLoclistOffset(*list);
      if (list) update_list(*list);
    }
  }

 private:
  std::span<u8> section(std::string_view name) {
    const Elf64_Shdr* header = file_.find_section(name);
    return header == nullptr ? std::span<u8>() : file_.content(*header);
  }

  // LLVM gives a copy of each expression, and not its position.
  void update_list(u64 offset) {
    std::span<u8> rest = section(unit_.getVersion() >= 5 ? ".debug_loclists" : ".debug_loc");
    rest = rest.subspan(std::min<u64>(offset, rest.size()));
    llvm::consumeError(unit_.getLocationTable().visitLocationList(&offset, [&](const llvm::DWARFLocationEntry& entry) {
      const auto found = std::ranges::search(rest, entry.Loc);
      rest = {found.end(), rest.end()};
      update_expression(found);
      return true;
    }));
  }

  void update_expression(std::span<u8> expression) {
    for (ByteReader in(expression, "a location expression"); !in.at_end();) {
      const u64 start = in.position();
      const auto known = kOperands.find(in.read<u8>());
      if (known != kOperands.end()) {
        for (const char operand : known->second) update_operand(operand, in, expression.data() + in.position());
        continue;
      }
      const llvm::DWARFExpression rest({to_text(expression.subspan(start)), true, sizeof(u64)}, sizeof(u64),
                                       llvm::dwarf::DWARF32);
      auto operation = rest.begin();
      if (operation->isError()) return;
      in.seek(start + operation->getEndOffset());
    }
  }

  void update_operand(char operand, ByteReader& in, u8* bytes) {
    const u64 start = in.position();
    switch (operand) {
      case 'S': return llvm::support::endian::write32le(bytes, moved(in.read<u32>()));
      case 'U': return llvm::support::endian::write32le(bytes, moved_in_unit(in.read<u32>()));
      case 'n': in.sleb(); return;
      case 'b': in.take(1); return;
      case 'd': in.take(in.read<u8>()); return;
      default: break;
    }
    const u64 old_type = in.uleb();
    const u64 size = in.position() - start;
    // 0 names no type. BOLT updates a few of these references itself, and then pads them.
    if (old_type == 0 || size > llvm::getULEB128Size(old_type)) return;
    // If the new offset does not fit, the debugger reports an error rather than showing a value of the wrong type.
    const u64 type = moved_in_unit(old_type);
    llvm::encodeULEB128(llvm::getULEB128Size(type) <= size ? type : 0, bytes, size);
  }

  u64 moved(u64 old_offset) const {
    const auto found = new_offsets_.find(old_offset);
    return found == new_offsets_.end() ? old_offset : found->second;
  }

  u64 moved_in_unit(u64 old_offset) const { return moved(old_unit_offset_ + old_offset) - unit_.getOffset(); }

  llvm::DWARFUnit& unit_;
  u64 old_unit_offset_;
  const NewOffsets& new_offsets_;
  ElfEditor& file_;
};

// Without the null entries that end lists of children, since BOLT drops those of empty lists.
std::vector<llvm::DWARFDie> entries_of(llvm::DWARFUnit& unit) {
  std::vector<llvm::DWARFDie> entries;
  for (const llvm::DWARFDebugInfoEntry& entry : unit.dies()) {
    if (entry.getTag() != llvm::dwarf::DW_TAG_null) entries.emplace_back(&unit, &entry);
  }
  return entries;
}

// BOLT changes the order of the units, so both files' are sorted alike.
std::vector<llvm::DWARFUnit*> sorted_units(const symbols::DwarfFile& file) {
  std::multimap<std::pair<llvm::StringRef, size_t>, llvm::DWARFUnit*> by_name_and_size;
  for (const auto& unit : file->compile_units()) {
    const llvm::StringRef name = llvm::dwarf::toStringRef(unit->getUnitDIE().find(llvm::dwarf::DW_AT_name));
    by_name_and_size.emplace(std::pair(name, entries_of(*unit).size()), unit.get());
  }
  std::vector<llvm::DWARFUnit*> units;
  units.reserve(by_name_and_size.size());
  for (const auto& [key, unit] : by_name_and_size) units.push_back(unit);
  return units;
}

}  // namespace

void update_expression_references(const elf::File& original, ElfEditor& copy) {
  const elf::File output(copy.bytes(), "BOLT's output");
  const symbols::DwarfFile before(original, llvm::consumeError);
  const symbols::DwarfFile after(output, llvm::consumeError);
  const std::vector<llvm::DWARFUnit*> old_units = sorted_units(before);
  const std::vector<llvm::DWARFUnit*> new_units = sorted_units(after);
  if (old_units.size() != new_units.size()) fail("BOLT lost compilation units");

  NewOffsets new_offsets;
  for (const auto& [old_unit, new_unit] : llvm::zip(old_units, new_units)) {
    const std::vector<llvm::DWARFDie> old_entries = entries_of(*old_unit);
    const std::vector<llvm::DWARFDie> new_entries = entries_of(*new_unit);
    if (old_entries.size() != new_entries.size()) fail("BOLT lost entries of .debug_info");
    for (const auto& [was, is] : llvm::zip(old_entries, new_entries)) new_offsets[was.getOffset()] = is.getOffset();
  }
  for (const auto& [old_unit, new_unit] : llvm::zip(old_units, new_units)) {
    UnitUpdater updater(*new_unit, old_unit->getOffset(), new_offsets, copy);
    for (const llvm::DWARFDie& entry : entries_of(*new_unit)) {
      for (const llvm::DWARFAttribute& attribute : entry.attributes()) updater.update(attribute);
    }
  }
}

}  // namespace tally::optimize
