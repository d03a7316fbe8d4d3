// With -gsplit-dwarf, a binary keeps only line tables and a skeleton of each compile unit. The functions are in a .dwo
// file beside each object file, or in one .dwp file for the whole binary. A 64-bit id ties each unit to its skeleton.
//
// LLVM's own look-up stops at the first file of the right name, even if a later build has overwritten it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "binary/symbols/dwarf_file.h"
#include "binary/symbols/locate.h"

namespace tally::symbols {

// The .dwo file that a skeleton names; empty for a unit that is not split.
std::string split_file_name(llvm::DWARFUnit& unit);

class SplitUnits {
 public:
  // `binary_paths` are the places beside which a .dwp file may lie.
  SplitUnits(std::vector<std::string> binary_paths, SearchOptions search, std::function<void(llvm::Error)> on_error)
      : binary_paths_(std::move(binary_paths)), search_(std::move(search)), on_error_(std::move(on_error)) {}

  // The full unit for a skeleton, or null if no file has it.
  llvm::DWARFUnit* find(llvm::DWARFUnit& skeleton);

  // Those in which a unit was found.
  std::vector<const elf::File*> files() const;

 private:
  struct File {
    std::unique_ptr<OpenElf> elf;
    std::unique_ptr<DwarfFile> dwarf;
    bool is_used = false;
  };

  llvm::DWARFUnit* find_in(const Locations& locations, u64 id);

  std::vector<std::string> binary_paths_;
  SearchOptions search_;
  std::function<void(llvm::Error)> on_error_;
  std::map<std::pair<std::string, const ArchiveMember*>, File> files_;
};

}  // namespace tally::symbols
