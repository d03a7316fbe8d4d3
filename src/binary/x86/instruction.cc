#include "binary/x86/instruction.h"

#include "binary/x86/known_instructions.h"
#include "binary/x86/zydis.h"

namespace tally::x86 {
namespace {

Flags pack(ZydisAccessedFlagsMask mask) {
  constexpr ZydisAccessedFlagsMask kOrder[] = {ZYDIS_CPUFLAG_CF, ZYDIS_CPUFLAG_PF, ZYDIS_CPUFLAG_AF,
                                               ZYDIS_CPUFLAG_ZF, ZYDIS_CPUFLAG_SF, ZYDIS_CPUFLAG_OF};
  Flags flags = 0;
  for (int i = 0; i < 6; i++) flags |= (mask & kOrder[i]) != 0 ? 1 << i : 0;
  return flags;
}

// A shift or a repeated compare with a count of zero leaves the flags as they were.
bool may_keep_flags(const FullInstruction& full) {
  const ZydisDecodedInstruction& head = full.head;
  if (head.meta.category == ZYDIS_CATEGORY_STRINGOP)
    return (head.attributes & (ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE)) != 0;
  if (head.meta.category != ZYDIS_CATEGORY_SHIFT && head.meta.category != ZYDIS_CATEGORY_ROTATE) return false;
  const ZydisDecodedOperand& count = full.slots[head.operand_count_visible - 1];
  return count.type != ZYDIS_OPERAND_TYPE_IMMEDIATE || (count.imm.value.u & (head.operand_width == 64 ? 63 : 31)) == 0;
}

void describe_flags(const FullInstruction& full, Instruction& out) {
  const ZydisAccessedFlags* flags = full.head.cpu_flags;
  // The kernel hands the flags back unchanged.
  if (flags == nullptr || out.flow == Flow::syscall) return;
  // A flag that is left undefined may keep its value on a real processor.
  const Flags written = pack(flags->modified | flags->set_0 | flags->set_1);
  out.flags_read = pack(flags->tested);
  out.flags_killed = may_keep_flags(full) ? 0 : written;
  if (written != 0) out.traits |= kWritesFlags;
}

Flow flow_of(const FullInstruction& full) {
  const ZydisDecodedInstruction& head = full.head;
  const bool is_direct = head.operand_count > 0 && full.slots[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
  if (head.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR) return Flow::stop;
  switch (head.mnemonic) {
    case ZYDIS_MNEMONIC_JMP: return is_direct ? Flow::jump : Flow::indirect_jump;
    case ZYDIS_MNEMONIC_CALL: return is_direct ? Flow::call : Flow::indirect_call;
    case ZYDIS_MNEMONIC_RET: return Flow::ret;
    case ZYDIS_MNEMONIC_SYSCALL: return Flow::syscall;
    case ZYDIS_MNEMONIC_JRCXZ:
    case ZYDIS_MNEMONIC_JECXZ:
    case ZYDIS_MNEMONIC_LOOP:
    case ZYDIS_MNEMONIC_LOOPE:
    case ZYDIS_MNEMONIC_LOOPNE:
    case ZYDIS_MNEMONIC_XBEGIN: return Flow::odd_branch;
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ: return Flow::stop;
    default: return head.meta.category == ZYDIS_CATEGORY_COND_BR && is_direct ? Flow::branch : Flow::next;
  }
}

u16 traits_of(const FullInstruction& full, Bytes bytes) {
  const ZydisDecodedInstruction& head = full.head;
  switch (head.mnemonic) {
    case ZYDIS_MNEMONIC_NOP:
    case ZYDIS_MNEMONIC_INT3: return kPadding;
    case ZYDIS_MNEMONIC_LEA: return kLoadsAddress;
    // A test of memory is how Go checks for nil and how Rust probes the stack.
    case ZYDIS_MNEMONIC_TEST: return full.slots[0].type == ZYDIS_OPERAND_TYPE_MEMORY ? 0 : kOnlySetsFlags;
    case ZYDIS_MNEMONIC_CMP:
    case ZYDIS_MNEMONIC_BT:
    case ZYDIS_MNEMONIC_STC:
    case ZYDIS_MNEMONIC_CLC:
    case ZYDIS_MNEMONIC_CMC:
    case ZYDIS_MNEMONIC_SAHF:
    case ZYDIS_MNEMONIC_POPFQ: return kOnlySetsFlags;
    case ZYDIS_MNEMONIC_RDGSBASE:
    case ZYDIS_MNEMONIC_WRGSBASE:
    case ZYDIS_MNEMONIC_LGS: return kUsesGs;
    case ZYDIS_MNEMONIC_HLT: return 0;
    case ZYDIS_MNEMONIC_CLI:
    case ZYDIS_MNEMONIC_STI:
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_XLAT: return kImplausible;
    default: break;
  }
  const bool is_port_access =
      head.meta.category == ZYDIS_CATEGORY_IO || head.meta.category == ZYDIS_CATEGORY_IOSTRINGOP;
  const bool is_zeros = head.length == 2 && bytes[0] == 0 && bytes[1] == 0;
  const bool is_privileged = (head.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED) != 0;
  return is_port_access || is_zeros || is_privileged || head.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ? kImplausible
                                                                                                       : 0;
}

void describe_memory(const FullInstruction& full, const ZydisDecodedOperand& operand, Instruction& out) {
  const auto& memory = operand.mem;
  const auto displacement = static_cast<i32>(memory.disp.value);
  if (memory.segment == ZYDIS_REGISTER_GS && !out.has(kPadding | kLoadsAddress)) out.traits |= kUsesGs;
  if (operand.visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN) return;
  if (is_written(operand)) out.traits |= kWritesMemory;
  const bool is_indexed = memory.index != ZYDIS_REGISTER_NONE;
  if (general_register(memory.base) == kRip) {
    out.traits |= kRipRelative;
    out.field = full.head.raw.disp.offset;
    out.value = static_cast<i32>(out.end() + displacement);
  } else if (out.has(kPadding)) {
    return;
  } else if (memory.base == ZYDIS_REGISTER_RSP) {
    out.traits |= (is_indexed ? 0 : kRspSlot) | (is_indexed || out.has(kLoadsAddress) ? kExposesRsp : 0);
    out.value = displacement;
  } else if (memory.base == ZYDIS_REGISTER_RBP && !is_indexed) {
    out.traits |= kRbpSlot;
    out.value = displacement;
  }
}

// For an instruction that names rsp as its destination.
StackEffect effect_on_rsp(const FullInstruction& full, Instruction& out) {
  const ZydisDecodedOperand& source = full.slots[1];
  switch (full.head.mnemonic) {
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_SUB:
      if (source.type != ZYDIS_OPERAND_TYPE_IMMEDIATE) return StackEffect::unknown;
      out.value = static_cast<i32>(full.head.mnemonic == ZYDIS_MNEMONIC_ADD ? source.imm.value.u : -source.imm.value.u);
      return StackEffect::adjust;
    case ZYDIS_MNEMONIC_LEA:
      if (out.has(kRspSlot)) return StackEffect::adjust;
      if (out.has(kRbpSlot)) return StackEffect::from_frame;
      // GCC ends a function that aligns its stack with `lea rsp, [r10 - 8]`.
      return source.mem.base == ZYDIS_REGISTER_RSP || source.mem.disp.value < 0 ? StackEffect::unknown
                                                                                : StackEffect::load;
    case ZYDIS_MNEMONIC_MOV:
      return source.type == ZYDIS_OPERAND_TYPE_REGISTER && source.reg.value == ZYDIS_REGISTER_RBP
                 ? StackEffect::from_frame
                 : StackEffect::load;
    case ZYDIS_MNEMONIC_XCHG:
    case ZYDIS_MNEMONIC_POP: return StackEffect::load;
    default: return StackEffect::unknown;
  }
}

void describe_register(const FullInstruction& full, const ZydisDecodedOperand& operand, Instruction& out) {
  const Register reg = general_register(operand.reg.value);
  if (operand.reg.value == ZYDIS_REGISTER_GS && is_written(operand)) out.traits |= kUsesGs;
  if (reg == rbp && is_written(operand)) out.traits |= kWritesRbp;
  if (reg != rsp || operand.visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN || out.has(kPadding)) return;
  if (is_written(operand)) {
    out.stack = effect_on_rsp(full, out);
    out.traits &= ~kExposesRsp;
  } else {
    out.traits |= kExposesRsp;
  }
}

StackEffect implied_stack_effect(const FullInstruction& full, const Instruction& out) {
  const bool is_whole_word = full.head.operand_width == 64;
  switch (full.head.mnemonic) {
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_PUSHF:
    case ZYDIS_MNEMONIC_PUSHFQ: return is_whole_word ? StackEffect::push : StackEffect::unknown;
    case ZYDIS_MNEMONIC_POP:
    case ZYDIS_MNEMONIC_POPF:
    case ZYDIS_MNEMONIC_POPFQ: return is_whole_word ? StackEffect::pop : StackEffect::unknown;
    case ZYDIS_MNEMONIC_LEAVE: return StackEffect::leave;
    case ZYDIS_MNEMONIC_ENTER: return StackEffect::unknown;
    case ZYDIS_MNEMONIC_MOV:
      return out.has(kWritesRbp) && out.has(kExposesRsp) && !out.has(kRipRelative) &&
                     full.slots[1].type == ZYDIS_OPERAND_TYPE_REGISTER
                 ? StackEffect::set_frame
                 : StackEffect::none;
    case ZYDIS_MNEMONIC_LEA:
      return out.has(kWritesRbp) && out.has(kRspSlot) ? StackEffect::set_frame : StackEffect::none;
    default: return StackEffect::none;
  }
}

Decoded describe(const FullInstruction& full, Bytes bytes, u32 address) {
  const ZydisDecodedInstruction& head = full.head;
  Decoded decoded{{.address = address, .length = head.length, .flow = flow_of(full), .traits = traits_of(full, bytes)}};
  Instruction& out = decoded.instruction;
  describe_flags(full, out);
  for (const ZydisDecodedOperand& operand : full.operands()) {
    if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) describe_memory(full, operand, out);
  }
  for (const ZydisDecodedOperand& operand : full.operands()) {
    if (operand.type == ZYDIS_OPERAND_TYPE_REGISTER) describe_register(full, operand, out);
  }
  if (out.stack == StackEffect::none) out.stack = implied_stack_effect(full, out);
  if (out.has_target()) {
    out.value = static_cast<i32>(out.end() + head.raw.imm[0].value.u);
    out.field = head.opcode & 0xf;
  } else if (head.raw.imm[0].size >= 32 &&
             (head.mnemonic == ZYDIS_MNEMONIC_MOV || head.mnemonic == ZYDIS_MNEMONIC_PUSH)) {
    decoded.constant = head.raw.imm[0].value.u;
  }
  return decoded;
}

}  // namespace

std::optional<Decoded> decode(Bytes bytes, u32 address) {
  thread_local KnownInstructions known;
  const bool may_be_known = bytes.size() >= KnownInstructions::kBytesNeeded;
  if (std::optional<Decoded> found = may_be_known ? known.find(bytes, address) : std::nullopt) return found;
  FullInstruction full;
  if (!decode_fully(bytes, full)) return std::nullopt;
  const Decoded decoded = describe(full, bytes, address);
  if (may_be_known) known.add(bytes, decoded, full.head.raw.imm[0].offset);
  return decoded;
}

}  // namespace tally::x86
