// Zydis, for the files of this folder that decode.
#pragma once

#include <Zydis/Zydis.h>

#include <span>

#include "binary/x86/operands.h"

namespace tally::x86 {

struct FullInstruction {
  ZydisDecodedInstruction head;
  ZydisDecodedOperand slots[ZYDIS_MAX_OPERAND_COUNT];

  std::span<const ZydisDecodedOperand> operands() const { return {slots, head.operand_count}; }
};

inline bool decode_fully(Bytes bytes, FullInstruction& out) {
  static const ZydisDecoder decoder = [] {
    ZydisDecoder made;
    ZydisDecoderInit(&made, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecoderEnableMode(&made, ZYDIS_DECODER_MODE_MPX, ZYAN_FALSE);
    return made;
  }();
  ZydisDecoderContext context;
  return ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, &context, bytes.data(), bytes.size(), &out.head)) &&
         ZYAN_SUCCESS(ZydisDecoderDecodeOperands(&decoder, &context, &out.head, out.slots, out.head.operand_count));
}

// The 64-bit register of which `reg` is a part.
inline Register general_register(ZydisRegister reg) {
  if (reg == ZYDIS_REGISTER_RIP || reg == ZYDIS_REGISTER_EIP) return kRip;
  if (reg < ZYDIS_REGISTER_AL || reg > ZYDIS_REGISTER_R15) return kNoRegister;
  if (reg >= ZYDIS_REGISTER_AX) return static_cast<Register>((reg - ZYDIS_REGISTER_AX) % 16);
  return static_cast<Register>(reg - (reg >= ZYDIS_REGISTER_AH ? ZYDIS_REGISTER_AH : ZYDIS_REGISTER_AL));
}

inline Memory memory_of(const ZydisDecodedInstruction& head, const ZydisDecodedOperand& operand) {
  constexpr u8 kFsPrefix = 0x64;
  return {general_register(operand.mem.base),
          general_register(operand.mem.index),
          operand.mem.scale == 0 ? u8{1} : operand.mem.scale,
          static_cast<i32>(operand.mem.disp.value),
          operand.mem.segment == ZYDIS_REGISTER_FS ? kFsPrefix : u8{0},
          head.address_width == 32};
}

inline bool is_written(const ZydisDecodedOperand& operand) {
  return (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
}

inline bool is_read(const ZydisDecodedOperand& operand) {
  return (operand.actions & ZYDIS_OPERAND_ACTION_MASK_READ) != 0;
}

}  // namespace tally::x86
