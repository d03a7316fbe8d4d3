// LLVM parses the DWARF, but the look-ups are tally's own. LLVM's take the debug info of functions that the linker
// dropped for that of the code it overlaps. They also do not follow references into the second file to which `dwz`
// moves shared declarations in Debian and Fedora, so inlined functions would have no names.
#include "binary/symbols/debug_info.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "base/support/error.h"
#include "binary/symbols/dwarf_file.h"
#include "binary/symbols/line_header.h"
#include "binary/symbols/locate.h"
#include "binary/symbols/range_map.h"
#include "binary/symbols/stated_lines.h"

namespace tally::symbols {
namespace {

namespace dw = llvm::dwarf;
using llvm::DWARFDie;
using llvm::DWARFFormValue;

// Real chains of origins and specifications have up to three links; damaged ones may loop.
constexpr int kMaxOriginLinks = 8;

const SourceFunction kNoFunction;

// A function, or an inlined copy of one.
struct Scope {
  DWARFDie die;
  Scope* caller = nullptr;
  bool is_described = false;
  SourceFunction function;
  SourceLine call;
};

struct Unit {
  llvm::DWARFUnit* dwarf = nullptr;
  std::optional<RangeMap<SourceLine>> lines;
  std::optional<RangeMap<Scope*>> scopes;
};

// GCC states no place for a lambda's operator() or an implicit constructor. They are where their class is.
DWARFDie declaration_of(const DWARFDie& die) {
  if (die.find(dw::DW_AT_decl_line) || !die.find(dw::DW_AT_artificial)) return die;
  const DWARFDie parent = die.getParent();
  const bool is_member = parent.getTag() == dw::DW_TAG_structure_type || parent.getTag() == dw::DW_TAG_class_type;
  return is_member ? parent : die;
}

}  // namespace

class DebugInfo::Reader {
 public:
  Reader(const elf::File& file, const std::string& path, SearchOptions search)
      : file_(file),
        search_(std::move(search)),
        shared_file_(locate_shared_debug_file(file, search_)),
        main_(file, first_existing(path + ".dwp"), error_handler()) {
    if (shared_file_) {
      shared_.emplace(shared_file_->elf, "", error_handler());
    } else if (file.find_section(".gnu_debugaltlink") != nullptr) {
      complain("the file that its .gnu_debugaltlink names is missing; give --search-dir its folder");
    }
    index_units();
  }

  const RangeMap<Unit*>& units() const { return units_by_address_; }

  Unit* unit_at(u64 address) const {
    Unit* const* unit = units_by_address_.find(address);
    return unit != nullptr ? *unit : nullptr;
  }

  const RangeMap<SourceLine>& lines_of(Unit& unit) {
    if (unit.lines) return *unit.lines;
    unit.lines.emplace();
    const auto* table = line_table(*unit.dwarf);
    if (table == nullptr) return *unit.lines;
    for (const auto& sequence : table->Sequences) {
      if (!main_.is_live(sequence.LowPC)) continue;
      for (u32 i = sequence.FirstRowIndex; i + 1 < sequence.LastRowIndex; i++) {
        const auto& row = table->Rows[i];
        unit.lines->paint(row.Address.Address, table->Rows[i + 1].Address.Address,
                          {file_name(*unit.dwarf, row.File), row.Line, row.Column, row.Discriminator});
      }
    }
    return *unit.lines;
  }

  std::vector<SourceFrame> frames_at(Unit& unit, u64 address) {
    const SourceLine* line = lines_of(unit).find(address);
    SourceLine at = line != nullptr ? *line : SourceLine{};
    std::vector<SourceFrame> frames;
    Scope* const* innermost = scopes_of(unit).find(address);
    for (Scope* scope = innermost != nullptr ? *innermost : nullptr; scope != nullptr; scope = scope->caller) {
      describe(*scope, unit);
      frames.push_back({&scope->function, at});
      at = scope->call;
    }
    if (frames.empty() && line != nullptr) frames.push_back({&kNoFunction, at});
    return frames;
  }

  std::string_view producer_of(Unit& unit) { return text_of(full_unit(unit).find(dw::DW_AT_producer)); }

 private:
  void complain(const std::string& problem) {
    if (!std::exchange(has_complained_, true)) warn("the debug info of {} is incomplete: {}", file_.name(), problem);
  }

  std::function<void(llvm::Error)> error_handler() {
    return [this](llvm::Error error) { complain(llvm::toString(std::move(error))); };
  }

  std::string first_existing(const std::string& path) const {
    const std::vector<std::string> places = places_for(path, search_);
    const auto found = std::ranges::find_if(places, is_regular_file);
    return found != places.end() ? *found : "";
  }

  llvm::DWARFAddressRangesVector live_ranges(const DWARFDie& die) {
    auto ranges = die.getAddressRanges();
    if (!ranges) {
      error_handler()(ranges.takeError());
      return {};
    }
    std::erase_if(*ranges, [&](const llvm::DWARFAddressRange& range) { return !main_.is_live(range.LowPC); });
    // Assemblers leave the Thumb bit in the address of a function.
    if (file_.header().e_machine == EM_ARM) {
      for (llvm::DWARFAddressRange& range : *ranges) range.LowPC &= ~u64{1};
    }
    return *ranges;
  }

  // Several units claim an inline function that each of them emitted. The linker kept the first, so that is on top.
  void index_units() {
    for (const auto& dwarf : llvm::reverse(main_->compile_units())) {
      const DWARFDie root = dwarf->getUnitDIE();
      if (!root || root.getTag() == dw::DW_TAG_partial_unit) continue;
      Unit& unit = units_.emplace_back(Unit{dwarf.get()});
      if (root.find({dw::DW_AT_ranges, dw::DW_AT_high_pc})) {
        for (const auto& range : live_ranges(root)) units_by_address_.paint(range.LowPC, range.HighPC, &unit);
      } else {
        for (const auto& [start, range] : lines_of(unit)) units_by_address_.paint(start, range.end, &unit);
      }
    }
  }

  const llvm::DWARFDebugLine::LineTable* line_table(llvm::DWARFUnit& unit) {
    const auto [known, is_new] = line_tables_.try_emplace(&unit);
    if (!is_new) return known->second;
    const std::optional<u64> offset = dw::toSectionOffset(unit.getUnitDIE().find(dw::DW_AT_stmt_list));
    if (offset && !has_sound_line_header(to_bytes(unit.getLineSection().Data), *offset)) {
      complain("a line table is damaged");
    } else if (auto table = unit.getContext().getLineTableForUnit(&unit, error_handler())) {
      known->second = *table;
    } else {
      error_handler()(table.takeError());
    }
    return known->second;
  }

  std::string_view file_name(llvm::DWARFUnit& unit, u64 index) {
    const auto [known, is_new] = file_names_[&unit].try_emplace(index);
    if (!is_new) return known->second;
    const auto* table = line_table(unit);
    std::string path;
    if (table != nullptr &&
        table->getFileNameByIndex(index, text_of(unit.getUnitDIE().find(dw::DW_AT_comp_dir)),
                                  llvm::DILineInfoSpecifier::FileLineInfoKind::AbsoluteFilePath, path)) {
      known->second = *paths_.insert(map_source_path(path, search_)).first;
    }
    return known->second;
  }

  // With split DWARF the binary has only a skeleton, and the functions are in a .dwo or .dwp file.
  DWARFDie full_unit(Unit& unit) {
    const DWARFDie root = unit.dwarf->getUnitDIE();
    const std::string split_name(text_of(root.find({dw::DW_AT_dwo_name, dw::DW_AT_GNU_dwo_name})));
    const std::string moved = split_name.empty() ? "" : first_existing(split_name);
    const DWARFDie full = unit.dwarf->getNonSkeletonUnitDIE(false, moved);
    if (!split_name.empty() && full && full.getDwarfUnit() == unit.dwarf) {
      complain(split_name + " is missing or from another build; give --search-dir its folder");
    }
    return full;
  }

  // A parent comes before its children, so inner scopes are painted over outer ones.
  const RangeMap<Scope*>& scopes_of(Unit& unit) {
    if (unit.scopes) return *unit.scopes;
    unit.scopes.emplace();
    llvm::DWARFUnit* dwarf = full_unit(unit).getDwarfUnit();
    if (dwarf == nullptr) return *unit.scopes;
    std::vector<Scope*> enclosing(dwarf->getNumDIEs());
    for (u32 i = 0; i < enclosing.size(); i++) {
      const DWARFDie die = dwarf->getDIEAtIndex(i);
      const std::optional<u32> parent = die.getDebugInfoEntry()->getParentIdx();
      enclosing[i] = parent ? enclosing[*parent] : nullptr;
      const bool is_inlined = die.getTag() == dw::DW_TAG_inlined_subroutine;
      if (is_inlined ? enclosing[i] == nullptr : die.getTag() != dw::DW_TAG_subprogram) continue;
      const auto ranges = live_ranges(die);
      if (ranges.empty() && !is_inlined) {
        enclosing[i] = nullptr;
        continue;
      }
      enclosing[i] = &scopes_.emplace_back(Scope{die, is_inlined ? enclosing[i] : nullptr});
      for (const auto& range : ranges) unit.scopes->paint(range.LowPC, range.HighPC, enclosing[i]);
    }
    return *unit.scopes;
  }

  std::string_view text_of(const std::optional<DWARFFormValue>& value) const {
    if (!value || value->getForm() != dw::DW_FORM_GNU_strp_alt) return dw::toStringRef(value);
    if (!shared_) return {};
    u64 offset = value->getRawUValue();
    return (*shared_)->getStringExtractor().getCStrRef(&offset);
  }

  DWARFDie origin_of(const DWARFDie& die) const {
    const auto link = die.find({dw::DW_AT_abstract_origin, dw::DW_AT_specification});
    if (!link) return {};
    if (link->getForm() != dw::DW_FORM_GNU_ref_alt) return die.getAttributeValueAsReferencedDie(*link);
    return shared_ ? (*shared_)->getDIEForOffset(link->getRawUValue()) : DWARFDie();
  }

  std::string_view file_of(const DWARFDie& die, dw::Attribute attribute, Unit& unit) {
    const std::optional<u64> index = dw::toUnsigned(die.find(attribute));
    if (!index) return {};
    return file_name(die.getDwarfUnit()->isDWOUnit() ? *unit.dwarf : *die.getDwarfUnit(), *index);
  }

  void describe(Scope& scope, Unit& unit) {
    if (std::exchange(scope.is_described, true)) return;
    const auto number = [](const DWARFDie& die, dw::Attribute attribute) {
      return static_cast<u32>(dw::toUnsigned(die.find(attribute), 0));
    };
    scope.call = {file_of(scope.die, dw::DW_AT_call_file, unit), number(scope.die, dw::DW_AT_call_line),
                  number(scope.die, dw::DW_AT_call_column), number(scope.die, dw::DW_AT_GNU_discriminator)};
    auto& [linkage_name, name, file, line] = scope.function;
    DWARFDie die = scope.die;
    for (int links = 0; die && links < kMaxOriginLinks; links++, die = origin_of(die)) {
      if (linkage_name.empty()) linkage_name = text_of(die.find({dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name}));
      if (name.empty()) name = text_of(die.find(dw::DW_AT_name));
      const DWARFDie declared = declaration_of(die);
      if (file.empty()) file = file_of(declared, dw::DW_AT_decl_file, unit);
      if (line == 0) line = number(declared, dw::DW_AT_decl_line);
    }
    if (linkage_name.empty()) linkage_name = name;
  }

  const elf::File& file_;
  SearchOptions search_;
  std::unique_ptr<OpenElf> shared_file_;
  bool has_complained_ = false;
  DwarfFile main_;
  std::optional<DwarfFile> shared_;
  std::deque<Unit> units_;
  RangeMap<Unit*> units_by_address_;
  std::deque<Scope> scopes_;
  std::unordered_set<std::string> paths_;
  std::unordered_map<const llvm::DWARFUnit*, const llvm::DWARFDebugLine::LineTable*> line_tables_;
  std::unordered_map<const llvm::DWARFUnit*, std::unordered_map<u64, std::string_view>> file_names_;
};

DebugInfo::DebugInfo() = default;

DebugInfo::DebugInfo(const elf::File& file, const std::string& path, const SearchOptions& search)
    : reader_(std::make_unique<Reader>(file, path, search)) {}

DebugInfo::DebugInfo(const Module& module, const SearchOptions& search)
    : stated_(std::make_unique<StatedLines>(module, search)) {}

DebugInfo::~DebugInfo() = default;

SourceLine DebugInfo::line_at(u64 address) const {
  if (stated_) return stated_->frame_at(address).at;
  Unit* unit = reader_ ? reader_->unit_at(address) : nullptr;
  const SourceLine* line = unit != nullptr ? reader_->lines_of(*unit).find(address) : nullptr;
  return line != nullptr ? *line : SourceLine{};
}

std::vector<SourceFrame> DebugInfo::frames_at(u64 address) const {
  if (stated_) return {stated_->frame_at(address)};
  Unit* unit = reader_ ? reader_->unit_at(address) : nullptr;
  return unit != nullptr ? reader_->frames_at(*unit, address) : std::vector<SourceFrame>();
}

std::string_view DebugInfo::producer_at(u64 address) const {
  Unit* unit = reader_ ? reader_->unit_at(address) : nullptr;
  return unit != nullptr ? reader_->producer_of(*unit) : std::string_view();
}

void DebugInfo::for_each_line(const std::function<void(const LineRange&)>& visit) const {
  if (stated_) stated_->for_each_line(visit);
  if (!reader_) return;
  for (const auto& [start, owned] : reader_->units()) {
    reader_->lines_of(*owned.value).for_each_within(start, owned.end, [&](u64 address, u64 end, const SourceLine& at) {
      visit({address, end, at});
    });
  }
}

}  // namespace tally::symbols
