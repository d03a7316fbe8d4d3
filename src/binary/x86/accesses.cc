#include "binary/x86/accesses.h"

#include <algorithm>

#include "binary/x86/zydis.h"

namespace tally::x86 {
namespace {

bool is_only_a_hint(const ZydisDecodedInstruction& head) {
  switch (head.meta.category) {
    case ZYDIS_CATEGORY_NOP:
    case ZYDIS_CATEGORY_WIDENOP:
    case ZYDIS_CATEGORY_PREFETCH:
    case ZYDIS_CATEGORY_PREFETCHWT1:
    case ZYDIS_CATEGORY_CLFLUSHOPT:
    case ZYDIS_CATEGORY_CLWB:
    case ZYDIS_CATEGORY_CLDEMOTE: return true;
    default: return head.mnemonic == ZYDIS_MNEMONIC_CLFLUSH;
  }
}

RepeatedAccess repeated_access(const ZydisDecodedInstruction& head) {
  const u8 operation = head.opcode & 0xfe;
  return {operation == 0xa4   ? RepeatedAccess::copy
          : operation == 0xaa ? RepeatedAccess::fill
          : operation == 0xac ? RepeatedAccess::load
          : operation == 0xa6 ? RepeatedAccess::compare
                              : RepeatedAccess::scan,
          static_cast<u8>(head.operand_width / 8), (head.attributes & ZYDIS_ATTRIB_HAS_REPNE) == 0};
}

VectorAccess vector_access(const FullInstruction& full, const ZydisDecodedOperand& operand) {
  const ZydisDecodedInstruction& head = full.head;
  const bool is_evex = head.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX;
  const bool has_wide_indexes = head.opcode % 2 != 0;
  const u8 size = (is_evex ? head.raw.evex.W : head.raw.vex.W) != 0 ? 8 : 4;
  return {is_written(operand),
          is_evex,
          has_wide_indexes,
          size,
          static_cast<u8>(head.avx.vector_length / 8 / (has_wide_indexes ? 8 : size)),
          static_cast<u8>(ZydisRegisterGetId(operand.mem.index)),
          static_cast<u8>(ZydisRegisterGetId(is_evex ? head.avx.mask.reg : full.slots[2].reg.value)),
          memory_of(head, operand)};
}

}  // namespace

Accesses accesses_of(Bytes bytes) {
  constexpr u64 kRepeats = ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE;
  FullInstruction full;
  Accesses found;
  if (!decode_fully(bytes, full) || is_only_a_hint(full.head)) return found;
  if (full.head.meta.category == ZYDIS_CATEGORY_STRINGOP && (full.head.attributes & kRepeats) != 0) {
    found.repeated = repeated_access(full.head);
    return found;
  }
  for (const ZydisDecodedOperand& operand : full.operands()) {
    if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY) continue;
    if (operand.mem.type == ZYDIS_MEMOP_TYPE_VSIB) found.vector = vector_access(full, operand);
    if (operand.mem.type != ZYDIS_MEMOP_TYPE_MEM || (!is_read(operand) && !is_written(operand))) continue;
    MemoryAccess access{!is_written(operand) ? MemoryAccess::read
                        : is_read(operand)   ? MemoryAccess::modify
                                             : MemoryAccess::write,
                        static_cast<u16>(std::max(operand.size / 8, 1)), memory_of(full.head, operand)};
    const bool is_pushed = operand.visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN && access.address.base == rsp &&
                           access.kind == MemoryAccess::write;
    if (is_pushed) access.address.displacement = -access.size;
    found.single.push_back(access);
  }
  std::ranges::stable_partition(found.single,
                                [](const MemoryAccess& access) { return access.kind == MemoryAccess::read; });
  return found;
}

}  // namespace tally::x86
