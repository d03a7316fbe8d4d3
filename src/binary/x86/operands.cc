#include "binary/x86/operands.h"

#include "binary/x86/zydis.h"

namespace tally::x86 {
namespace {

Operands::Operation operation_of(ZydisMnemonic mnemonic) {
  switch (mnemonic) {
    case ZYDIS_MNEMONIC_MOV: return Operands::mov;
    case ZYDIS_MNEMONIC_MOVSXD: return Operands::sign_extend;
    case ZYDIS_MNEMONIC_MOVSX:
    case ZYDIS_MNEMONIC_MOVZX: return Operands::extend;
    case ZYDIS_MNEMONIC_LEA: return Operands::lea;
    case ZYDIS_MNEMONIC_ADD: return Operands::add;
    case ZYDIS_MNEMONIC_SUB: return Operands::subtract;
    case ZYDIS_MNEMONIC_OR: return Operands::inclusive_or;
    case ZYDIS_MNEMONIC_XOR: return Operands::exclusive_or;
    case ZYDIS_MNEMONIC_CMP: return Operands::compare;
    case ZYDIS_MNEMONIC_PUSH: return Operands::push;
    default: return Operands::other;
  }
}

Operand convert(const ZydisDecodedInstruction& head, const ZydisDecodedOperand& from) {
  Operand operand{.size = static_cast<u8>(from.size / 8)};
  if (from.type == ZYDIS_OPERAND_TYPE_REGISTER && general_register(from.reg.value) < kRip) {
    operand.kind = Operand::general_register;
    operand.reg = general_register(from.reg.value);
  } else if (from.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
    operand.kind = Operand::immediate;
    operand.value = from.imm.value.s;
  } else if (from.type == ZYDIS_OPERAND_TYPE_MEMORY) {
    operand.kind = Operand::memory;
    operand.address = memory_of(head, from);
  }
  return operand;
}

u16 bit_of(ZydisRegister reg) { return static_cast<u16>(1U << general_register(reg)); }

}  // namespace

Operands operands_of(Bytes bytes) {
  FullInstruction full;
  Operands result;
  if (!decode_fully(bytes, full)) return result;
  result.operation = operation_of(full.head.mnemonic);
  for (size_t i = 0; i < result.at.size() && i < full.head.operand_count_visible; i++) {
    result.at[i] = convert(full.head, full.slots[i]);
  }
  for (const ZydisDecodedOperand& operand : full.operands()) {
    if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) {
      result.registers_read |= bit_of(operand.mem.base) | bit_of(operand.mem.index);
    } else if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER) {
      if (is_read(operand)) result.registers_read |= bit_of(operand.reg.value);
      if (is_written(operand)) result.registers_written |= bit_of(operand.reg.value);
    }
  }
  return result;
}

}  // namespace tally::x86
