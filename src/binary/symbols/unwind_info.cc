#include "binary/symbols/unwind_info.h"

#include <llvm/DebugInfo/DWARF/DWARFDebugFrame.h>

#include <algorithm>
#include <deque>

#include "base/support/error.h"
#include "binary/symbols/dwarf_file.h"
#include "binary/symbols/range_map.h"

namespace tally::symbols {
namespace {

using llvm::dwarf::FDE;
using llvm::dwarf::UnwindLocation;

// Past the highest DWARF number of a saved register on any CPU: Arm's d31 is 287.
constexpr u32 kRegisterLimit = 288;

// LLVM tells whether a location is dereferenced only in its text.
UnwindRule rule_for(const UnwindLocation& location) {
  using enum UnwindRule::Kind;
  const i32 offset = location.getOffset();
  switch (location.getLocation()) {
    case UnwindLocation::CFAPlusOffset: {
      std::string text;
      llvm::raw_string_ostream(text) << location;
      return {text.starts_with('[') ? at_cfa : is_cfa, 0, offset};
    }
    case UnwindLocation::RegPlusOffset: return {in_register, location.getRegister(), offset};
    case UnwindLocation::DWARFExpr: return {expression};
    default: return {undefined};
  }
}

std::vector<SavedRegister> saved_registers(const llvm::dwarf::RegisterLocations& locations) {
  std::vector<SavedRegister> saved;
  for (u32 number = 0, seen = 0; number < kRegisterLimit && seen < locations.size(); number++) {
    const std::optional<UnwindLocation> location = locations.getRegisterLocation(number);
    if (!location) continue;
    seen++;
    const bool is_kept =
        location->getLocation() == UnwindLocation::Same || location->getLocation() == UnwindLocation::Constant;
    if (!is_kept) saved.push_back({number, rule_for(*location)});
  }
  return saved;
}

// Some opcodes mean different things on AArch64, and LLVM asks about no other CPU that tally knows.
llvm::Triple::ArchType architecture_of(const elf::File& file) {
  return file.header().e_machine == EM_AARCH64 ? llvm::Triple::aarch64 : llvm::Triple::UnknownArch;
}

}  // namespace

struct UnwindInfo::Tables {
  std::deque<SectionContent> sections;
  std::deque<llvm::DWARFDebugFrame> tables;
  RangeMap<const FDE*> entries;

  void add(const elf::File& file, bool is_eh_frame) {
    const elf::Section* section = file.find_section(is_eh_frame ? ".eh_frame" : ".debug_frame");
    if (section == nullptr && !is_eh_frame) section = file.find_section(".zdebug_frame");
    if (section == nullptr || section->header.sh_type == SHT_NOBITS) return;
    auto& table = tables.emplace_back(architecture_of(file), is_eh_frame, section->header.sh_addr);
    const Bytes bytes = sections.emplace_back(file, *section).bytes();
    if (llvm::Error error = table.parse(llvm::DWARFDataExtractor(to_text(bytes), true, file.is_64_bit() ? 8 : 4))) {
      return warn("cannot read {} of {}: {}", section->name, file.name(), llvm::toString(std::move(error)));
    }
    const LinkedCode code(file);
    for (const llvm::dwarf::FrameEntry& entry : table.entries()) {
      const auto* fde = llvm::dyn_cast<FDE>(&entry);
      if (fde == nullptr) continue;
      const u64 start = fde->getInitialLocation();
      const u64 end = start + fde->getAddressRange();
      if (code.holds(start)) entries.paint(start, end, fde);
    }
  }
};

const UnwindRow* UnwindEntry::row_at(u64 address) const {
  const auto after = std::ranges::upper_bound(rows, address, {}, &UnwindRow::address);
  return after != rows.begin() && address < end ? &after[-1] : nullptr;
}

UnwindInfo::UnwindInfo(const elf::File& binary, const elf::File& debug) : tables_(std::make_unique<Tables>()) {
  tables_->add(debug, false);
  tables_->add(binary, true);
}

UnwindInfo::~UnwindInfo() = default;

UnwindEntry UnwindInfo::entry_at(u64 address) const {
  const FDE* const* fde = tables_->entries.find(address);
  if (fde == nullptr) return {};
  const auto table = llvm::expectedToOptional(llvm::dwarf::UnwindTable::create(*fde));
  if (!table) return {};
  UnwindEntry entry{.end = (*fde)->getInitialLocation() + (*fde)->getAddressRange()};
  for (const llvm::dwarf::UnwindRow& row : *table) {
    entry.rows.push_back({row.getAddress(), rule_for(row.getCFAValue()), saved_registers(row.getRegisterLocations())});
  }
  return entry;
}

std::vector<UnwindInfo::Extent> UnwindInfo::extents() const {
  std::vector<Extent> extents;
  for (const auto& [start, range] : tables_->entries) extents.push_back({start, range.end});
  return extents;
}

}  // namespace tally::symbols
