// Recognises the jumps of `switch` statements and interpreters. The rewriter checks index and table as the code runs,
// and otherwise treats the jump like any other, so a table that is missed or misjudged here costs only time.
#include <algorithm>

#include "binary/cfg/passes.h"

namespace tally::cfg {
namespace {

using x86::Flow;
using x86::Instruction;
using x86::Operand;
using x86::Operands;

constexpr u32 kMaxEntries = 1024;
constexpr u32 kMaxSequenceLength = 12;
constexpr u32 kBaseSearchReach = 20'000;
constexpr size_t kMaxBaseCandidates = 8;

class TableFinder {
 public:
  explicit TableFinder(Program& program) : program_(program), image_(program.image), code_(program.instructions) {}

  void run() {
    for (u32 i = 0; i < code_.size(); i++) {
      if (!code_[i].has(x86::kRipRelative)) continue;
      referenced_.push_back(code_[i].target());
      if (code_[i].has(x86::kLoadsAddress)) address_loads_.push_back(i);
    }
    std::vector<JumpTable> found;
    for (u32 i = 0; i < code_.size(); i++) {
      if (code_[i].flow != Flow::indirect_jump || code_[i].has(x86::kGuess | x86::kRipRelative | x86::kUsesGs))
        continue;
      JumpTable table{.jump = i};
      if (!find_load(table) || !find_address(table)) continue;
      referenced_.push_back(table.address);
      found.push_back(table);
    }
    std::ranges::sort(referenced_);
    for (JumpTable& table : found) {
      read_targets(table);
      if (table.targets.size() > 1) program_.tables.push_back(std::move(table));
    }
  }

 private:
  // Whether the instruction before `i` always runs just before it, as far as direct branches go.
  bool follows_directly(u32 i) const {
    return i > 0 && code_[i - 1].end() == code_[i].address && code_[i - 1].flow == Flow::next &&
           !program_.marks.has(code_[i].address, kJumpedTo | kCalled);
  }

  // The last instruction before `i` that writes `reg`, provided that none in between reads it or writes `kept`.
  std::optional<u32> writer_of(x86::Register reg, u32 i, x86::Register kept = x86::kNoRegister) const {
    for (const u32 end = i; follows_directly(i) && end - i < kMaxSequenceLength;) {
      const Operands operands = program_.operands_of(code_[--i]);
      if (operands.writes(reg)) return i;
      const bool is_plain = !code_[i].has(x86::kUsesGs) && code_[i].stack != x86::StackEffect::load;
      if (operands.reads(reg) || operands.writes(kept) || !is_plain) break;
    }
    return std::nullopt;
  }

  static bool take_operand(const Operand& operand, u8 entry_size, JumpTable& table) {
    const x86::Memory& memory = operand.address;
    table.operand = memory;
    return operand.kind == Operand::memory && operand.size == entry_size && memory.scale == entry_size &&
           memory.index < x86::kRip && memory.base != x86::rsp && memory.base != memory.index &&
           memory.segment_prefix == 0 && !memory.has_narrow_address;
  }

  // jmp [table + i * 8];  mov r, [table + i * 8]; jmp r;  or  movsxd r, [b + i * 4]; add r, b; jmp r
  bool find_load(JumpTable& table) const {
    const Operand target = program_.operands_of(code_[table.jump]).at[0];
    table.load = table.jump;
    if (target.kind != Operand::general_register) return take_operand(target, 8, table);
    const std::optional<u32> writer = writer_of(target.reg, table.jump);
    if (!writer) return false;
    const Operands last = program_.operands_of(code_[*writer]);
    table.load = *writer;
    if (last.operation == Operands::mov) return take_operand(last.at[1], 8, table);
    if (last.operation != Operands::add || last.at[1].kind != Operand::general_register || last.at[1].size != 8) {
      return false;
    }
    const std::optional<u32> load = writer_of(target.reg, *writer, last.at[1].reg);
    if (!load) return false;
    const Operands first = program_.operands_of(code_[*load]);
    table.load = *load;
    table.is_relative = true;
    return first.operation == Operands::sign_extend && first.at[0].size == 8 && take_operand(first.at[1], 4, table) &&
           table.operand.base == last.at[1].reg && table.operand.base != target.reg && table.operand.displacement == 0;
  }

  bool find_address(JumpTable& table) const {
    const x86::Register base = table.operand.base;
    if (base == x86::kNoRegister) {
      table.address = static_cast<u32>(table.operand.displacement - image_.base);
      table.base_is_known = true;
      return !image_.is_relocatable && image_.base < (u64{1} << 30) && table.operand.displacement > 0;
    }
    // Compilers hoist the table's address out of loops, so it is the nearest fitting one that the register gets.
    const auto split = std::ranges::lower_bound(address_loads_, table.load);
    size_t tried = 0;
    const auto fits = [&](u32 i) {
      if (!loads_address_into(code_[i], base) || tried++ > kMaxBaseCandidates) return false;
      table.address = code_[i].target() + table.operand.displacement;
      table.base_is_known = writer_of(base, table.load) == i;
      return entry(table, 0) && entry(table, 1);
    };
    for (auto at = split; at != address_loads_.begin() && table.load - at[-1] < kBaseSearchReach;) {
      if (fits(*--at)) return true;
    }
    return false;
  }

  bool loads_address_into(const Instruction& lea, x86::Register reg) const {
    const Bytes bytes = program_.bytes_of(lea);
    return bytes.size() == 7 && (bytes[0] & 0xf8) == 0x48 && ((bytes[0] & 4) << 1 | (bytes[2] >> 3 & 7)) == reg;
  }

  std::optional<u32> entry(const JumpTable& table, u32 index) const {
    u64 target = ~u64{0};
    if (table.is_relative) {
      if (const auto offset = image_.constant_offset(table.address + 4 * index)) target = i64{table.address} + *offset;
    } else if (const auto pointer = image_.constant_pointer(table.address + 8 * index)) {
      target = *pointer - image_.base;
    }
    if (target > image_.size || !program_.marks.has(static_cast<u32>(target), kInstruction)) return std::nullopt;
    return static_cast<u32>(target);
  }

  // From the compiler's own check: cmp index, LAST; ja default.
  u32 checked_size(const JumpTable& table) const {
    u32 i = table.load;
    while (follows_directly(i) && table.load - i < kMaxSequenceLength) i--;
    if (i < 2 || code_[i - 1].flow != Flow::branch || code_[i - 1].field != x86::kAbove) return kMaxEntries;
    const Operands check = program_.operands_of(code_[i - 2]);
    if (check.operation != Operands::compare || check.at[1].kind != Operand::immediate) return kMaxEntries;
    const u64 last = check.at[0].size == 1 ? check.at[1].value & 0xff : check.at[1].value;
    return last < kMaxEntries ? static_cast<u32>(last + 1) : kMaxEntries;
  }

  void read_targets(JumpTable& table) const {
    u32 size = checked_size(table);
    if (const auto next = std::ranges::upper_bound(referenced_, table.address); next != referenced_.end()) {
      size = std::min(size, (*next - table.address) / table.operand.scale);
    }
    for (u32 i = 0; i < size; i++) {
      const std::optional<u32> target = entry(table, i);
      if (!target) break;
      table.targets.push_back(*target);
    }
  }

  Program& program_;
  const Image& image_;
  const std::vector<Instruction>& code_;
  std::vector<u32> referenced_;     // data addresses; a table ends before the next one
  std::vector<u32> address_loads_;  // the RIP-relative lea instructions
};

}  // namespace

void find_jump_tables(Program& program) {
  TableFinder(program).run();
  for (const JumpTable& table : program.tables) {
    for (const u32 target : table.targets) program.marks.set(target, kInTable);
  }
}

}  // namespace tally::cfg
