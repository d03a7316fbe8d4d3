#include "binary/x86/assembler.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tally::x86 {
namespace {

constexpr u8 kShortJumpSize = 2;
constexpr int kMaxRelaxationRounds = 16;
constexpr u32 kIndexStep = 8;

bool fits_byte(i64 value) { return value == static_cast<i8>(value); }

Opcode arithmetic_with(i32 constant) { return {fits_byte(constant) ? u8{0x83} : u8{0x81}}; }

void append_word(u32 value, std::vector<u8>& out) {
  for (int shift = 0; shift < 32; shift += 8) out.push_back(static_cast<u8>(value >> shift));
}

void append_long_jump_opcode(u8 condition, std::vector<u8>& out) {
  if (condition != kAlways) out.push_back(0x0f);
  out.push_back(condition == kAlways ? 0xe9 : 0x80 | condition);
}

void append_no_ops(size_t size, std::vector<u8>& out) {
  static constexpr u8 kNoOps[8][8] = {{0x90},
                                      {0x66, 0x90},
                                      {0x0f, 0x1f, 0x00},
                                      {0x0f, 0x1f, 0x40},
                                      {0x0f, 0x1f, 0x44},
                                      {0x66, 0x0f, 0x1f, 0x44},
                                      {0x0f, 0x1f, 0x80},
                                      {0x0f, 0x1f, 0x84}};
  for (size_t step = 0; size > 0; size -= step) {
    step = std::min<size_t>(size, 8);
    out.insert(out.end(), kNoOps[step - 1], kNoOps[step - 1] + step);
  }
}

}  // namespace

u32 Assembler::new_label() {
  labels_.push_back(0);
  return static_cast<u32>(labels_.size() - 1);
}

void Assembler::append32(u32 value) { append_word(value, bytes_); }

void Assembler::absolute(Reference to) {
  fixups_.push_back({position(), to.kind, -1, to.id, to.addend});
  append32(0);
}

void Assembler::relative_at(u32 at, int end_distance, Reference to) {
  fixups_.push_back({at, to.kind, static_cast<i8>(end_distance), to.id, to.addend});
}

void Assembler::with_memory(Opcode opcode, u8 reg, const Memory& memory, const Reference* to, int immediate_size) {
  const bool has_base = memory.base < kRip;
  const bool has_index = memory.index != kNoRegister;
  if (memory.segment_prefix != 0) append({memory.segment_prefix});
  if (memory.has_narrow_address) append({0x67});
  const u8 rex = (opcode.is_wide ? 8 : 0) | (reg >> 3) << 2 | (has_index ? (memory.index >> 3) << 1 : 0) |
                 (has_base ? memory.base >> 3 : 0);
  if (rex != 0) append({static_cast<u8>(0x40 | rex)});
  if (opcode.is_escaped) append({0x0f});
  append({opcode.byte});

  const bool is_long = !has_base || to != nullptr || !fits_byte(memory.displacement);
  const bool is_short = !is_long && (memory.displacement != 0 || (memory.base & 7) == rbp);
  const u8 mode = !has_base ? 0 : is_long ? 2 : is_short ? 1 : 0;
  const u8 base = has_base ? memory.base & 7 : rbp;
  const bool needs_sib = has_index || memory.base == kNoRegister || base == rsp;
  append({static_cast<u8>(mode << 6 | (reg & 7) << 3 | (needs_sib ? u8{rsp} : base))});
  if (needs_sib) {
    append({static_cast<u8>(std::countr_zero(memory.scale) << 6 | (has_index ? memory.index & 7 : rsp) << 3 | base)});
  }
  if (is_short) append({static_cast<u8>(memory.displacement)});
  if (!is_long) return;
  if (to != nullptr && memory.base != kRip) return absolute(*to);
  append32(memory.displacement);
  if (to != nullptr) relative_at(position() - 4, immediate_size, *to);
}

void Assembler::with_register(Opcode opcode, u8 reg, Register operand) {
  const u8 rex = (opcode.is_wide ? 8 : 0) | (reg >> 3) << 2 | operand >> 3;
  if (rex != 0) append({static_cast<u8>(0x40 | rex)});
  append({opcode.byte, static_cast<u8>(0xc0 | (reg & 7) << 3 | (operand & 7))});
}

void Assembler::append_constant(i32 constant) {
  fits_byte(constant) ? append({static_cast<u8>(constant)}) : append32(constant);
}

void Assembler::with_constant(u8 extension, Register operand, i32 constant) {
  with_register(arithmetic_with(constant), extension, operand);
  append_constant(constant);
}

void Assembler::add(const Memory& memory, i32 constant, const Reference* to) {
  with_memory(arithmetic_with(constant), 0, memory, to, fits_byte(constant) ? 1 : 4);
  append_constant(constant);
}

void Assembler::with_opcode_register(u8 opcode, Register reg) {
  if (reg >= r8) append({0x41});
  append({static_cast<u8>(opcode | (reg & 7))});
}

void Assembler::jump(Condition condition, Reference to) {
  append_long_jump_opcode(condition, bytes_);
  relative(to);
}

void Assembler::jump(Condition condition, u32 label) {
  const u8 long_size = condition == kAlways ? 5 : 6;
  elastics_.push_back({position(), label, condition, long_size, kShortJumpSize, false, 0});
  bytes_.resize(bytes_.size() + long_size);
}

void Assembler::align(u8 alignment, u8 max_padding) {
  elastics_.push_back({position(), alignment, 0, max_padding, 0, true, 0});
  bytes_.resize(bytes_.size() + max_padding);
}

u32 Assembler::offset_of(u32 at) const {
  auto next = elastics_.begin() + first_elastics_[at / kIndexStep];
  while (next != elastics_.end() && next->position < at) ++next;
  if (next == elastics_.begin()) return at;
  return at - next[-1].shrinkage_before - (next[-1].reserved_size - next[-1].size);
}

void Assembler::lay_out() {
  u32 shrinkage = 0;
  for (Elastic& elastic : elastics_) {
    elastic.shrinkage_before = shrinkage;
    if (elastic.is_padding) {
      const u32 padding = -(elastic.position - shrinkage) & (elastic.label - 1);
      elastic.size = padding <= elastic.reserved_size ? padding : 0;
    }
    shrinkage += elastic.reserved_size - elastic.size;
  }
}

bool Assembler::widen_jumps() {
  std::vector<Elastic*> too_short;
  for (Elastic& jump : elastics_) {
    if (jump.is_padding || jump.size != kShortJumpSize) continue;
    const i64 end = jump.position - jump.shrinkage_before + jump.size;
    if (!fits_byte(offset_of(labels_[jump.label]) - end)) too_short.push_back(&jump);
  }
  for (Elastic* jump : too_short) jump->size = jump->reserved_size;
  return !too_short.empty();
}

void Assembler::write(const Elastic& elastic, std::vector<u8>& out) const {
  if (elastic.is_padding) return append_no_ops(elastic.size, out);
  const u32 distance = offset_of(labels_[elastic.label]) - static_cast<u32>(out.size() + elastic.size);
  if (elastic.size == kShortJumpSize) {
    out.push_back(elastic.condition == kAlways ? 0xeb : 0x70 | elastic.condition);
    out.push_back(static_cast<u8>(distance));
  } else {
    append_long_jump_opcode(elastic.condition, out);
    append_word(distance, out);
  }
}

// A binary search in offset_of() would take a fifth of the time of code generation.
void Assembler::index_elastics() {
  first_elastics_.assign(position() / kIndexStep + 2, 0);
  for (const Elastic& elastic : elastics_) first_elastics_[elastic.position / kIndexStep + 1]++;
  std::partial_sum(first_elastics_.begin(), first_elastics_.end(), first_elastics_.begin());
}

Assembler::Code Assembler::finish() {
  index_elastics();
  // Jumps only grow, so this ends; the limit keeps a chain of jumps that push each other out of reach from taking long.
  lay_out();
  for (int round = 0; widen_jumps(); round++) {
    if (round == kMaxRelaxationRounds) {
      for (Elastic& elastic : elastics_) elastic.size = elastic.reserved_size;
    }
    lay_out();
  }
  Code code;
  code.bytes.reserve(offset_of(position()));
  u32 done = 0;
  for (const Elastic& elastic : elastics_) {
    code.bytes.insert(code.bytes.end(), bytes_.begin() + done, bytes_.begin() + elastic.position);
    write(elastic, code.bytes);
    done = elastic.position + elastic.reserved_size;
  }
  code.bytes.insert(code.bytes.end(), bytes_.begin() + done, bytes_.end());
  code.fixups.assign(fixups_.begin(), fixups_.end());
  for (Fixup& fixup : code.fixups) fixup.offset = offset_of(fixup.offset);
  return code;
}

}  // namespace tally::x86
