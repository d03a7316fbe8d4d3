#include "binary/symbols/split_dwarf.h"

#include <llvm/DebugInfo/DWARF/DWARFCompileUnit.h>

#include <filesystem>

namespace tally::symbols {

namespace dw = llvm::dwarf;

std::string split_file_name(llvm::DWARFUnit& unit) {
  const llvm::DWARFDie root = unit.getUnitDIE();
  const std::string name = dw::toStringRef(root.find({dw::DW_AT_dwo_name, dw::DW_AT_GNU_dwo_name})).str();
  return name.empty() ? name
                      : (std::filesystem::path(dw::toStringRef(root.find(dw::DW_AT_comp_dir)).str()) / name).string();
}

llvm::DWARFUnit* SplitUnits::find_in(const Locations& locations, u64 id) {
  for (const Location& location : locations) {
    const auto [entry, is_new] = files_.try_emplace({location.path, location.member});
    File& file = entry->second;
    if (is_new) {
      std::string problem;
      file.elf = try_open(location, problem);
      if (file.elf)
        file.dwarf = std::make_unique<DwarfFile>(file.elf->elf, on_error_, DwarfFile::Sections::for_source_positions);
    }
    llvm::DWARFUnit* unit = file.dwarf ? (*file.dwarf)->getDWOCompileUnitForHash(id) : nullptr;
    if (unit == nullptr) continue;
    file.is_used = true;
    return unit;
  }
  return nullptr;
}

llvm::DWARFUnit* SplitUnits::find(llvm::DWARFUnit& skeleton) {
  const std::optional<u64> id = skeleton.getDWOId();
  if (!id) return nullptr;
  const std::string name = split_file_name(skeleton);
  Locations usual;
  for (const std::string& path : binary_paths_) usual.emplace_back(path + ".dwp");
  usual.insert(usual.end(), {name, apply_source_maps(name, search_)});
  llvm::DWARFUnit* unit = find_in(usual, *id);
  if (unit == nullptr) unit = find_in(FileIndex::of(search_).named(base_name(name)), *id);
  if (unit == nullptr) unit = find_in(FileIndex::of(search_).ending_in(".dwp"), *id);
  if (unit == nullptr) return nullptr;

  // A split unit holds no addresses. It finds them in the binary's sections, from the offsets that its skeleton states.
  const llvm::DWARFObject& binary = skeleton.getContext().getDWARFObj();
  unit->setSkeletonUnit(&skeleton);
  if (const auto base = skeleton.getAddrOffsetSectionBase())
    unit->setAddrOffsetSection(&binary.getAddrSection(), *base);
  if (skeleton.getVersion() < 5) {
    unit->setRangesSection(&binary.getRangesSection(), skeleton.getUnitDIE().getRangesBaseAttribute().value_or(0));
  }
  return unit;
}

std::vector<const elf::File*> SplitUnits::files() const {
  std::vector<const elf::File*> used;
  for (const auto& [key, file] : files_) {
    if (file.is_used) used.push_back(&file.elf->elf);
  }
  return used;
}

}  // namespace tally::symbols
