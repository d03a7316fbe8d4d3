// LLVM parses the DWARF, but the look-ups by address are tally's own, because several pieces of debug info can claim
// one address and LLVM takes whichever it meets first:
//
// - Functions that the linker dropped seem to start at 0, and so overlap real code.
// - Every unit that uses an inline function claims the one copy that the linker kept.
// - If the linker folds the identical functions `first` and `second`, both claim the result. Then the entry and the
//   lines must both be those of the function whose symbol the views show.
#include "binary/symbols/dwarf_lines.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/support/error.h"
#include "binary/symbols/dwarf_entries.h"
#include "binary/symbols/line_header.h"
#include "binary/symbols/split_dwarf.h"
#include "profile/names/names.h"

namespace tally::symbols {
namespace {

namespace dw = llvm::dwarf;
using llvm::DWARFDie;
using LineTable = llvm::DWARFDebugLine::LineTable;
using Sequence = llvm::DWARFDebugLine::Sequence;

constexpr DwarfFile::Sections kSections = DwarfFile::Sections::for_source_positions;
const SourceFunction kNoFunction;

// A function, or an inlined copy of one.
struct Scope {
  DWARFDie die;
  Scope* caller = nullptr;
  SourceFunction function;
  SourceLine call;
  bool is_described = false;
  bool is_generated = false;  // the source does not spell out its name
};

// A compile unit. Each optional part is read when it is first needed.
struct Unit {
  llvm::DWARFUnit* dwarf = nullptr;  // with split DWARF, the skeleton
  std::optional<llvm::DWARFUnit*> full;
  std::optional<RangeMap<SourceLine>> lines;
  std::vector<const Sequence*> sequences;  // those that `lines` was made from
  std::optional<std::vector<Statement>> statements;
  std::optional<RangeMap<Scope*>> scopes_by_address;
  std::deque<Scope> scopes;
  std::deque<Scope> dropped_functions;                                               // read with the scopes
  std::optional<std::map<std::string_view, std::vector<Declaration>>> declarations;  // by file
};

bool is_c_family(const DWARFDie& root) {
  const std::string_view language = dw::LanguageString(number_of(root, dw::DW_AT_language));
  return language == "DW_LANG_C" || language.starts_with("DW_LANG_C_plus_plus") ||
         (language.starts_with("DW_LANG_C") && language.find_last_not_of("0123456789") == language.rfind('C'));
}

class DwarfLines : public DebugInfo {
 public:
  DwarfLines(Build given, const elf::File& file, std::function<const SymbolTable&()> symbols)
      : DebugInfo(std::move(given)),
        file_(file),
        symbols_(std::move(symbols)),
        shared_file_(locate_shared_debug_file(file, build().search)),
        shared_(shared_file_ ? std::make_unique<DwarfFile>(shared_file_->elf, error_handler(), kSections) : nullptr),
        main_(file, error_handler(), kSections),
        entries_(shared_.get()),
        split_units_({build().path, file.name()}, build().search, error_handler()) {
    if (!shared_ && needs_shared_debug_file(file)) {
      complain("the shared file that dwz made for it is missing; give --search-dir its folder");
    }
    index_units();
  }

  bool empty() const override { return false; }

  SourceLine line_at(u64 address) const override {
    Unit* unit = unit_at(address);
    const SourceLine* line = unit != nullptr ? lines_of(*unit).find(address) : nullptr;
    return line != nullptr ? *line : SourceLine{};
  }

  std::vector<SourceFrame> frames_at(u64 address) const override {
    std::vector<SourceFrame> frames;
    Unit* unit = unit_at(address);
    if (unit == nullptr) return frames;
    const SourceLine* line = lines_of(*unit).find(address);
    SourceLine at = line != nullptr ? *line : SourceLine{};
    for (Scope* scope = innermost_scope(*unit, address); scope != nullptr; scope = scope->caller) {
      frames.push_back({&describe(*scope, *unit), at});
      at = scope->call;
    }
    if (frames.empty() && line != nullptr) frames.push_back({&kNoFunction, at});
    return frames;
  }

  std::string_view producer_at(u64 address) const override {
    Unit* unit = unit_at(address);
    return unit != nullptr ? entries_.text(full_unit(*unit).getUnitDIE(), dw::DW_AT_producer) : std::string_view();
  }

  void for_each_line(const std::function<void(const LineRange&)>& visit) const override {
    for (const auto& [start, owned] : units_by_address_) {
      lines_of(*owned.value).for_each_within(start, owned.end, [&](u64 address, u64 end, const SourceLine& at) {
        visit({address, end, at});
      });
    }
  }

  std::vector<Statement> statements(u64 address, u64 end) const override {
    std::vector<Statement> found;
    units_by_address_.for_each_within(address, end, [&](u64 start, u64 limit, Unit* unit) {
      const auto from = [&](u64 at) {
        return std::ranges::lower_bound(statements_of(*unit), at, {}, &Statement::address);
      };
      found.insert(found.end(), from(start), from(limit));
    });
    return found;
  }

  void for_each_inlined_call(const std::function<void(const SourceFunction&)>& visit) const override {
    for (Unit& unit : units_) {
      scopes_of(unit);
      for (Scope& scope : unit.scopes) {
        if (scope.caller != nullptr && unit_at(scope.function.entry) == &unit) visit(describe(scope, unit));
      }
    }
  }

  DroppedCode dropped_code() const override {
    DroppedCode dropped;
    for (Unit& unit : units_) {
      const LineTable* table = line_table(*unit.dwarf);
      if (table == nullptr) continue;
      scopes_of(unit);
      for (Scope& scope : unit.dropped_functions) dropped.functions.push_back(&describe(scope, unit));
      for (const Sequence& sequence : table->Sequences) {
        if (main_.is_live(sequence.LowPC)) continue;
        for (u32 i = sequence.FirstRowIndex; i + 1 < sequence.LastRowIndex; i++) {
          if (table->Rows[i].Address.Address != table->Rows[i + 1].Address.Address)
            dropped.lines.push_back(line_of_row(*unit.dwarf, i));
        }
      }
    }
    return dropped;
  }

  std::vector<u64> folded_functions() const override {
    std::map<u64, std::pair<std::string_view, u32>> first_lines;
    std::set<u64> folded;
    for (const Unit& unit : units_) {
      for (const Sequence* sequence : live_sequences(*unit.dwarf)) {
        const SourceLine at = line_of_row(*unit.dwarf, sequence->FirstRowIndex);
        const std::pair place(at.file, at.line);
        if (first_lines.try_emplace(sequence->LowPC, place).first->second != place &&
            has_distinct_names(sequence->LowPC)) {
          folded.insert(sequence->LowPC);
        }
      }
    }
    return {folded.begin(), folded.end()};
  }

  std::vector<const elf::File*> further_files() const override {
    std::vector<const elf::File*> files = split_units_.files();
    if (shared_file_) files.push_back(&shared_file_->elf);
    return files;
  }

 private:
  void complain(const std::string& problem) const {
    if (!std::exchange(has_complained_, true)) warn("the debug info of {} is incomplete: {}", file_.name(), problem);
  }

  std::function<void(llvm::Error)> error_handler() const {
    return [this](llvm::Error error) { complain(llvm::toString(std::move(error))); };
  }

  // Units

  Unit* unit_at(u64 address) const {
    Unit* const* unit = units_by_address_.find(address);
    return unit != nullptr ? *unit : nullptr;
  }

  // Assemblers leave the Thumb bit in the address of a function.
  u64 without_thumb_bit(u64 address) const { return file_.header().e_machine == EM_ARM ? address & ~u64{1} : address; }

  llvm::DWARFAddressRangesVector live_ranges(const DWARFDie& die) const {
    auto ranges = die.getAddressRanges();
    if (!ranges) {
      error_handler()(ranges.takeError());
      return {};
    }
    std::erase_if(*ranges, [&](const llvm::DWARFAddressRange& range) { return !main_.is_live(range.LowPC); });
    for (llvm::DWARFAddressRange& range : *ranges) range.LowPC = without_thumb_bit(range.LowPC);
    return *ranges;
  }

  // Of the units that emitted an inline function, the linker keeps the first one's copy, so that unit is painted last.
  void index_units() {
    std::vector<std::pair<llvm::DWARFAddressRange, Unit*>> contested;
    for (const auto& dwarf : main_->compile_units()) {
      const DWARFDie root = dwarf->getUnitDIE();
      if (root && root.getTag() != dw::DW_TAG_partial_unit) units_.push_back({dwarf.get()});
    }
    for (Unit& unit : llvm::reverse(units_)) {
      const DWARFDie root = unit.dwarf->getUnitDIE();
      if (!root.find({dw::DW_AT_ranges, dw::DW_AT_high_pc})) {
        for (const auto& [start, range] : lines_of(unit)) units_by_address_.paint(start, range.end, &unit);
      }
      for (const auto& range : live_ranges(root)) {
        if (Unit* other = unit_at(range.LowPC); other != nullptr && other != &unit)
          contested.emplace_back(range, other);
        units_by_address_.paint(range.LowPC, range.HighPC, &unit);
      }
    }
    for (const auto& [range, unit] : contested) {
      if (!has_distinct_names(range.LowPC)) continue;
      const Scope* scope = outermost_scope(*unit, range.LowPC);
      if (scope != nullptr && has_shown_symbol(scope->die, range.LowPC))
        units_by_address_.paint(range.LowPC, range.HighPC, unit);
    }
  }

  // The variants of one C++ constructor share an address too, but they have one name.
  bool has_distinct_names(u64 address) const {
    const std::vector<std::string_view> names = symbols_().names_at(address);
    return names.size() > 1 && std::ranges::any_of(names, [first = comparable_name(names[0])](std::string_view name) {
             return comparable_name(name) != first;
           });
  }

  bool has_shown_symbol(const DWARFDie& die, u64 address) const {
    const NamedRange* shown = symbols_().function_at(address);
    return shown != nullptr && std::ranges::any_of(entries_.chain(die), [&](const DWARFDie& entry) {
             return entries_.text(entry, dw::DW_AT_linkage_name) == source_symbol(shown->symbol) ||
                    entries_.text(entry, dw::DW_AT_name) == source_symbol(shown->symbol);
           });
  }

  llvm::DWARFUnit& full_unit(Unit& unit) const {
    if (unit.full) return **unit.full;
    const std::string name = split_file_name(*unit.dwarf);
    llvm::DWARFUnit* split = name.empty() ? nullptr : split_units_.find(*unit.dwarf);
    if (!name.empty() && split == nullptr)
      complain(name + " is missing or from another build; give --search-dir its folder");
    return *unit.full.emplace(split != nullptr ? split : unit.dwarf);
  }

  // Lines

  const LineTable* line_table(llvm::DWARFUnit& unit) const {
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

  // By address, and then in the order of the table.
  std::vector<const Sequence*> live_sequences(llvm::DWARFUnit& unit) const {
    std::vector<const Sequence*> live;
    const LineTable* table = line_table(unit);
    if (table == nullptr) return live;
    for (const Sequence& sequence : table->Sequences) {
      if (main_.is_live(sequence.LowPC)) live.push_back(&sequence);
    }
    std::ranges::sort(live, {}, [](const Sequence* s) { return std::pair(s->LowPC, s->FirstRowIndex); });
    return live;
  }

  SourceLine line_of_row(llvm::DWARFUnit& unit, u32 index) const {
    const auto& row = line_table(unit)->Rows[index];
    const SourceFile* source = source_of(unit, row.File);
    return {source != nullptr ? source->path : "", row.Line, row.Column, row.Discriminator, source};
  }

  // Of sequences that start at one address, the one whose first line is nearest after the function's declaration.
  const Sequence* sequence_of_shown_function(Unit& unit, std::span<const Sequence* const> rivals) const {
    Scope* scope = rivals.size() > 1 ? outermost_scope(unit, rivals[0]->LowPC) : nullptr;
    if (scope == nullptr) return rivals[0];
    const SourceFunction& function = describe(*scope, unit);
    return *std::ranges::min_element(rivals, {}, [&](const Sequence* sequence) {
      const SourceLine first = line_of_row(*unit.dwarf, sequence->FirstRowIndex);
      return std::pair(first.file != function.file, first.line - function.line);
    });
  }

  const RangeMap<SourceLine>& lines_of(Unit& unit) const {
    if (unit.lines) return *unit.lines;
    unit.lines.emplace();
    const std::vector<const Sequence*> sequences = live_sequences(*unit.dwarf);
    for (auto next = sequences.begin(); next != sequences.end();) {
      const auto rivals = std::ranges::equal_range(next, sequences.end(), (*next)->LowPC, {}, &Sequence::LowPC);
      next = rivals.end();
      const Sequence* sequence = sequence_of_shown_function(unit, rivals);
      unit.sequences.push_back(sequence);
      const auto& rows = line_table(*unit.dwarf)->Rows;
      for (u32 i = sequence->FirstRowIndex; i + 1 < sequence->LastRowIndex; i++) {
        unit.lines->paint(rows[i].Address.Address, rows[i + 1].Address.Address, line_of_row(*unit.dwarf, i));
      }
    }
    return *unit.lines;
  }

  const std::vector<Statement>& statements_of(Unit& unit) const {
    if (unit.statements) return *unit.statements;
    lines_of(unit);
    std::vector<Statement>& statements = unit.statements.emplace();
    for (const Sequence* sequence : unit.sequences) {
      const auto& rows = line_table(*unit.dwarf)->Rows;
      for (u32 i = sequence->FirstRowIndex; i + 1 < sequence->LastRowIndex; i++) {
        if (rows[i].IsStmt) statements.push_back({rows[i].Address.Address, line_of_row(*unit.dwarf, i)});
      }
    }
    std::ranges::stable_sort(statements, {}, &Statement::address);
    return statements;
  }

  // Source files

  const SourceFile* source_of(llvm::DWARFUnit& unit, u64 index) const {
    const auto [known, is_new] = files_[&unit].try_emplace(index);
    if (!is_new) return known->second;
    const LineTable* table = line_table(unit);
    std::string path;
    if (table == nullptr ||
        !table->getFileNameByIndex(index, entries_.text(unit.getUnitDIE(), dw::DW_AT_comp_dir),
                                   llvm::DILineInfoSpecifier::FileLineInfoKind::AbsoluteFilePath, path)) {
      return nullptr;
    }
    SourceFile& source = add_source(path);
    if (table->Prologue.ContentTypes.HasMD5) {
      const std::array<u8, 16>& md5 = table->Prologue.getFileNameEntry(index).Checksum;
      if (md5 != std::array<u8, 16>{}) source.md5 = md5;  // GNU as writes zeros for a file whose sum it was not given
    }
    source.declarations = [this, &unit, &source] { return declarations_in(unit, source.path); };
    return known->second = &source;
  }

  const SourceFile* source_of(const DWARFDie& die, dw::Attribute attribute, Unit& unit) const {
    const std::optional<u64> index = dw::toUnsigned(die.find(attribute));
    if (!index) return nullptr;
    return source_of(die.getDwarfUnit()->isDWOUnit() ? *unit.dwarf : *die.getDwarfUnit(), *index);
  }

  std::vector<Declaration> declarations_in(const llvm::DWARFUnit& dwarf, std::string_view path) const {
    const auto unit =
        std::ranges::lower_bound(units_, dwarf.getOffset(), {}, [](const Unit& u) { return u.dwarf->getOffset(); });
    if (unit == units_.end() || unit->dwarf != &dwarf || !is_c_family(full_unit(*unit).getUnitDIE())) return {};
    if (!unit->declarations) {
      unit->declarations.emplace();
      scopes_of(*unit);
      std::set<u64> origins;  // a function may be inlined thousands of times
      for (Scope& scope : unit->scopes) {
        if (!origins.insert(entries_.chain(scope.die).back().getOffset()).second) continue;
        const SourceFunction& function = describe(scope, *unit);
        if (!scope.is_generated) (*unit->declarations)[function.file].push_back({function.name, function.line});
      }
    }
    return (*unit->declarations)[path];
  }

  // Functions

  // A parent comes before its children, so inner scopes are painted over outer ones.
  const RangeMap<Scope*>& scopes_of(Unit& unit) const {
    if (unit.scopes_by_address) return *unit.scopes_by_address;
    RangeMap<Scope*>& scopes = unit.scopes_by_address.emplace();
    llvm::DWARFUnit& dwarf = full_unit(unit);
    std::vector<Scope*> enclosing(dwarf.getNumDIEs());
    std::set<u64> function_starts;
    for (u32 i = 0; i < enclosing.size(); i++) {
      const DWARFDie die = dwarf.getDIEAtIndex(i);
      const std::optional<u32> parent = die.getDebugInfoEntry()->getParentIdx();
      enclosing[i] = parent ? enclosing[*parent] : nullptr;
      const bool is_inlined = die.getTag() == dw::DW_TAG_inlined_subroutine;
      if (is_inlined ? enclosing[i] == nullptr : die.getTag() != dw::DW_TAG_subprogram) continue;
      const auto ranges = live_ranges(die);
      Scope scope{die};
      if (is_inlined) {
        scope.caller = enclosing[i];
        scope.function.entry = without_thumb_bit(dw::toAddress(die.find(dw::DW_AT_entry_pc), 0));
      } else {
        enclosing[i] = nullptr;
        if (ranges.empty()) {
          if (die.find({dw::DW_AT_low_pc, dw::DW_AT_ranges})) unit.dropped_functions.push_back(scope);
          continue;
        }
        scope.function.entry = ranges[0].LowPC;
        if (!function_starts.insert(ranges[0].LowPC).second && !has_shown_symbol(die, ranges[0].LowPC)) continue;
      }
      enclosing[i] = &unit.scopes.emplace_back(scope);
      for (const auto& range : ranges) scopes.paint(range.LowPC, range.HighPC, enclosing[i]);
    }
    return scopes;
  }

  Scope* innermost_scope(Unit& unit, u64 address) const {
    Scope* const* scope = scopes_of(unit).find(address);
    return scope != nullptr ? *scope : nullptr;
  }

  Scope* outermost_scope(Unit& unit, u64 address) const {
    Scope* scope = innermost_scope(unit, address);
    while (scope != nullptr && scope->caller != nullptr) scope = scope->caller;
    return scope;
  }

  const SourceFunction& describe(Scope& scope, Unit& unit) const {
    SourceFunction& function = scope.function;
    if (std::exchange(scope.is_described, true)) return function;
    const SourceFile* calling = source_of(scope.die, dw::DW_AT_call_file, unit);
    scope.call = {calling != nullptr ? calling->path : "", number_of(scope.die, dw::DW_AT_call_line),
                  number_of(scope.die, dw::DW_AT_call_column), number_of(scope.die, dw::DW_AT_GNU_discriminator),
                  calling};
    const auto chain = entries_.chain(scope.die);
    for (const DWARFDie& die : chain) {
      if (function.linkage_name.empty()) {
        function.linkage_name = entries_.text(die, {dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name});
      }
      if (function.name.empty()) function.name = entries_.text(die, dw::DW_AT_name);
      const u32 inlining = number_of(die, dw::DW_AT_inline);
      function.is_inlined_somewhere |= inlining == dw::DW_INL_inlined || inlining == dw::DW_INL_declared_inlined;
      scope.is_generated |= die.find(dw::DW_AT_artificial).has_value();
      const DWARFDie declared = declaration_of(die);
      if (function.source == nullptr) function.source = source_of(declared, dw::DW_AT_decl_file, unit);
      if (function.line == 0) function.line = number_of(declared, dw::DW_AT_decl_line);
      if (function.column == 0) function.column = number_of(declared, dw::DW_AT_decl_column);
    }
    if (function.source != nullptr) function.file = function.source->path;
    // GCC gives no mangled name to a function that other units cannot call.
    if (function.linkage_name.empty() || function.linkage_name.starts_with("_ZZ")) {
      const auto [entry, is_new] = scoped_names_.try_emplace(chain.back().getDebugInfoEntry());
      if (is_new) entry->second = entries_.scoped_name(scope.die);
      if (entry->second != function.name) function.scoped_name = entry->second;
    }
    if (function.linkage_name.empty()) function.linkage_name = function.name;
    return function;
  }

  const elf::File& file_;
  std::function<const SymbolTable&()> symbols_;
  mutable bool has_complained_ = false;
  std::unique_ptr<OpenElf> shared_file_;
  std::unique_ptr<DwarfFile> shared_;
  DwarfFile main_;
  DwarfEntries entries_;
  mutable SplitUnits split_units_;
  mutable std::deque<Unit> units_;  // in the order of the file
  RangeMap<Unit*> units_by_address_;
  mutable std::unordered_map<const llvm::DWARFUnit*, const LineTable*> line_tables_;
  mutable std::unordered_map<const llvm::DWARFUnit*, std::unordered_map<u64, const SourceFile*>> files_;
  mutable std::unordered_map<const llvm::DWARFDebugInfoEntry*, std::string> scoped_names_;
};

}  // namespace

std::unique_ptr<DebugInfo> read_dwarf(Build build, const elf::File& file, std::function<const SymbolTable&()> symbols) {
  return std::make_unique<DwarfLines>(std::move(build), file, std::move(symbols));
}

}  // namespace tally::symbols
