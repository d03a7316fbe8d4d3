#include "views/annotate/frame.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/support/greatest_first.h"
#include "base/support/saturate.h"
#include "base/support/text.h"

namespace tally::annotate {
namespace {

using disasm::Disassembler;
using symbols::UnwindEntry;
using symbols::UnwindRow;
using symbols::UnwindRule;
using Kind = UnwindRule::Kind;

constexpr size_t kMaxSlotsShown = 8;

// Functions that are split or written in assembly can span several entries, or share one.
class Rules {
 public:
  explicit Rules(const Listing& listing) {
    UnwindEntry entry;
    for (const Row& row : listing.rows) {
      const u64 address = row.instruction.address;
      if (entry.row_at(address) == nullptr) entry = listing.binary->unwind_info().entry_at(address);
      const UnwindRow* found = row.block != kNoBlock ? entry.row_at(address) : nullptr;
      if (found != nullptr && (distinct_.empty() || distinct_.back().address != found->address))
        distinct_.push_back(*found);
      index_.push_back(found != nullptr ? std::optional(distinct_.size() - 1) : std::nullopt);
    }
  }

  const std::vector<UnwindRow>& distinct() const { return distinct_; }
  const UnwindRow* of_row(size_t row) const { return index_[row] ? &distinct_[*index_[row]] : nullptr; }

 private:
  std::vector<UnwindRow> distinct_;
  std::vector<std::optional<size_t>> index_;
};

bool is_based_on(const UnwindRow* row, u32 base) {
  return row != nullptr && row->cfa.kind == Kind::in_register && row->cfa.base == base;
}

// The rules follow the stack pointer only until a frame pointer takes over; the rest of the prologue is read from the
// instructions.
std::string describe_size(const Listing& listing, const Rules& rules) {
  const Disassembler& cpu = *listing.disassembler;
  i64 depth = 0;
  i64 size = 0;
  bool is_in_prologue = false;
  const UnwindRow* other_base = nullptr;
  for (size_t i = 0; i < listing.rows.size(); i++) {
    const UnwindRow* row = rules.of_row(i);
    if (row == nullptr) continue;
    if (is_based_on(row, cpu.stack_pointer())) {
      depth = row->cfa.offset;
      is_in_prologue = other_base == nullptr;
    } else {
      other_base = row;
      depth = std::max(depth, row->cfa.offset);
    }
    size = std::max(size, depth);
    is_in_prologue &= listing.rows[i].instruction.flow == disasm::Flow::next;
    if (is_in_prologue) depth += listing.rows[i].instruction.stack_growth;
  }
  if (other_base == nullptr) return fmt::format("{} bytes", size);
  const bool has_pointer = other_base->cfa.kind == Kind::in_register;
  return fmt::format(
      "{} bytes or more, {}", size,
      has_pointer ? "frame pointer " + cpu.register_name(other_base->cfa.base) : "found by an expression");
}

std::string describe_rule(const UnwindRule& rule, const Disassembler& cpu) {
  switch (rule.kind) {
    case Kind::at_cfa: return fmt::format("[cfa{:+}]", rule.offset);
    case Kind::is_cfa: return fmt::format("cfa{:+}", rule.offset);
    case Kind::in_register: return fmt::format("{}{:+}", cpu.register_name(rule.base), rule.offset);
    case Kind::expression: return "expression";
    default: return "undefined";
  }
}

// Offsets from the CFA, highest first, with the register at each.
using SavedPlaces = std::set<std::pair<i64, u32>, std::greater<>>;

SavedPlaces saved_places(const Rules& rules) {
  SavedPlaces places;
  for (const UnwindRow& row : rules.distinct()) {
    for (const auto& [number, rule] : row.registers) {
      if (rule.kind == Kind::at_cfa) places.emplace(rule.offset, number);
    }
  }
  return places;
}

std::string describe_saved(const SavedPlaces& places, const Disassembler& cpu) {
  std::string text;
  for (const auto& [offset, number] : places) {
    text += fmt::format("{}{} at cfa{:+}", text.empty() ? "" : ", ", cpu.register_name(number), offset);
  }
  return text.empty() ? "none" : text;
}

struct Slot {
  std::string place;
  bool is_stored = false;
  bool is_loaded = false;
  bool is_excluded = false;
  u64 accesses = 0;
};

// Machine code does not say what is a spill. This takes the slots that are stored and loaded again, if they hold no
// saved register and their address is not taken.
std::vector<Slot> spill_slots(const Listing& listing, const Rules& rules, const SavedPlaces& saved) {
  using Use = disasm::StackOperand::Use;
  const u32 stack_pointer = listing.disassembler->stack_pointer();
  std::map<std::string, Slot> by_place;
  for (const auto& [offset, number] : saved) by_place[fmt::format("cfa{:+}", offset)].is_excluded = true;
  for (size_t i = 0; i < listing.rows.size(); i++) {
    const auto& operand = listing.rows[i].instruction.stack_operand;
    const UnwindRow* row = rules.of_row(i);
    // Unless the rules use it, the frame pointer's register holds something else.
    if (!operand || (operand->base != stack_pointer && !is_based_on(row, operand->base))) continue;
    const std::string place =
        is_based_on(row, operand->base)
            ? fmt::format("cfa{:+}", operand->offset - row->cfa.offset)
            : fmt::format("{}{:+}", listing.disassembler->register_name(operand->base), operand->offset);
    Slot& slot = by_place[place];
    slot.place = place;
    slot.is_stored |= operand->use == Use::store || operand->use == Use::update;
    slot.is_loaded |= operand->use == Use::load || operand->use == Use::update;
    slot.is_excluded |= operand->use == Use::address;
    add_to(slot.accesses, listing.rows[i].count);
  }
  std::vector<Slot> slots;
  for (const auto& [place, slot] : by_place) {
    if (slot.is_stored && slot.is_loaded && !slot.is_excluded) slots.push_back(slot);
  }
  sort_greatest_first(slots, &Slot::accesses);
  return slots;
}

std::string describe_slots(const std::vector<Slot>& slots) {
  if (slots.empty()) return "none";
  std::string text = fmt::format("{}:", slots.size());
  for (size_t i = 0; i < slots.size() && i < kMaxSlotsShown; i++) {
    text += (i > 0 ? ", " : " ") + slots[i].place;
    if (slots[i].accesses > 0) text += fmt::format(" (used {} times)", with_separators(slots[i].accesses));
  }
  return slots.size() > kMaxSlotsShown ? text + ", ..." : text;
}

}  // namespace

std::vector<Fact> frame_facts(const Listing& listing) {
  const Rules rules(listing);
  if (rules.distinct().empty()) return {{"frame", "unknown, as the function has no unwind info; build it with -g"}};
  const auto grows_stack = [](const Row& row) { return row.instruction.stack_growth > 0; };
  if (rules.distinct().size() == 1 && is_based_on(rules.distinct().data(), listing.disassembler->stack_pointer()) &&
      std::ranges::any_of(listing.rows, grows_stack)) {
    return {{"frame", "unknown, as the unwind info leaves out what the function pushes"}};
  }
  const SavedPlaces saved = saved_places(rules);
  return {{"frame", describe_size(listing, rules)},
          {"saved", describe_saved(saved, *listing.disassembler)},
          {"spill slots", describe_slots(spill_slots(listing, rules, saved))}};
}

std::string describe_unwind_row(const UnwindRow& row, const Disassembler& cpu) {
  std::string text = "cfa=" + describe_rule(row.cfa, cpu);
  for (const auto& [number, rule] : row.registers) {
    text += fmt::format(" {}={}", cpu.register_name(number), describe_rule(rule, cpu));
  }
  return text;
}

}  // namespace tally::annotate
