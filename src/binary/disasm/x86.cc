#include <Zydis/Zydis.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "binary/disasm/backends.h"

namespace tally::disasm {
namespace {

constexpr u32 kDwarfRbp = 6;
constexpr u32 kDwarfRsp = 7;

using Operands = std::span<const ZydisDecodedOperand>;

Flow flow_of(const ZydisDecodedInstruction& decoded) {
  switch (decoded.meta.category) {
    case ZYDIS_CATEGORY_CALL: return Flow::call;
    case ZYDIS_CATEGORY_RET: return Flow::ret;
    case ZYDIS_CATEGORY_COND_BR:
    case ZYDIS_CATEGORY_UNCOND_BR:
      return decoded.operand_count_visible == 0 || decoded.mnemonic == ZYDIS_MNEMONIC_XABORT ? Flow::next : Flow::jump;
    default:
      return decoded.mnemonic == ZYDIS_MNEMONIC_UD2 || decoded.mnemonic == ZYDIS_MNEMONIC_HLT ? Flow::stop : Flow::next;
  }
}

bool is_vector_register(const ZydisDecodedOperand& operand) {
  if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER) return false;
  switch (ZydisRegisterGetClass(operand.reg.value)) {
    case ZYDIS_REGCLASS_X87:
    case ZYDIS_REGCLASS_MMX:
    case ZYDIS_REGCLASS_XMM:
    case ZYDIS_REGCLASS_YMM:
    case ZYDIS_REGCLASS_ZMM:
    case ZYDIS_REGCLASS_TMM:
    case ZYDIS_REGCLASS_MASK: return true;
    default: return false;
  }
}

bool accesses_memory(const ZydisDecodedInstruction& decoded, Operands operands, int actions) {
  return decoded.mnemonic != ZYDIS_MNEMONIC_NOP && std::ranges::any_of(operands, [&](const auto& operand) {
           return operand.type == ZYDIS_OPERAND_TYPE_MEMORY && (operand.actions & actions) != 0;
         });
}

std::optional<StackOperand> stack_operand_of(const ZydisDecodedOperand& operand) {
  using enum StackOperand::Use;
  if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY) return std::nullopt;
  if (operand.mem.base != ZYDIS_REGISTER_RSP && operand.mem.base != ZYDIS_REGISTER_RBP) return std::nullopt;
  const bool is_plain = operand.mem.type == ZYDIS_MEMOP_TYPE_MEM && operand.mem.index == ZYDIS_REGISTER_NONE;
  const bool writes = (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
  const bool reads = (operand.actions & ZYDIS_OPERAND_ACTION_MASK_READ) != 0;
  const auto access = writes ? (reads ? update : store) : load;
  return StackOperand{operand.mem.base == ZYDIS_REGISTER_RSP ? kDwarfRsp : kDwarfRbp, operand.mem.disp.value,
                      is_plain ? access : address};
}

bool is_rsp(const ZydisDecodedOperand& operand) {
  return operand.type == ZYDIS_OPERAND_TYPE_REGISTER && operand.reg.value == ZYDIS_REGISTER_RSP;
}

i64 stack_growth_of(const ZydisDecodedInstruction& decoded, Operands operands) {
  if (decoded.meta.category == ZYDIS_CATEGORY_PUSH) return decoded.operand_width / 8;
  if (operands.size() < 2 || !is_rsp(operands[0]) || operands[1].type != ZYDIS_OPERAND_TYPE_IMMEDIATE) return 0;
  if (decoded.mnemonic == ZYDIS_MNEMONIC_SUB) return operands[1].imm.value.s;
  return decoded.mnemonic == ZYDIS_MNEMONIC_ADD ? -operands[1].imm.value.s : 0;
}

// Zydis writes `jnle` and `setz` where compilers, objdump and gdb write `jg` and `sete`.
std::string familiar(std::string_view mnemonic) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kConditions{
      {{"z", "e"}, {"nz", "ne"}, {"nle", "g"}, {"nl", "ge"}, {"nbe", "a"}, {"nb", "ae"}}};
  for (const std::string_view stem : {"j", "set", "cmov"}) {
    for (const auto& [rare, usual] : kConditions) {
      if (mnemonic.starts_with(stem) && mnemonic.substr(stem.size()) == rare) return std::string(stem).append(usual);
    }
  }
  return std::string(mnemonic);
}

class X86Disassembler : public Disassembler {
 public:
  explicit X86Disassembler(Syntax syntax) {
    ZydisDecoderInit(&decoder_, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisFormatterInit(&formatter_, syntax == Syntax::att ? ZYDIS_FORMATTER_STYLE_ATT : ZYDIS_FORMATTER_STYLE_INTEL);
    ZydisFormatterSetProperty(&formatter_, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
    ZydisFormatterSetProperty(&formatter_, ZYDIS_FORMATTER_PROP_FORCE_RELATIVE_RIPREL, ZYAN_TRUE);
    for (const auto padding : {ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, ZYDIS_FORMATTER_PROP_DISP_PADDING,
                               ZYDIS_FORMATTER_PROP_IMM_PADDING}) {
      ZydisFormatterSetProperty(&formatter_, padding, ZYDIS_PADDING_DISABLED);
    }
  }

  std::optional<Instruction> decode(Bytes code, u64 address) override {
    ZydisDecodedInstruction decoded;
    std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> storage;
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder_, code.data(), code.size(), &decoded, storage.data()))) {
      return std::nullopt;
    }
    const Operands all(storage.data(), decoded.operand_count);
    const Operands visible = all.first(decoded.operand_count_visible);
    Instruction result{.address = address, .length = decoded.length, .flow = flow_of(decoded)};
    result.is_conditional = result.flow == Flow::jump && decoded.meta.category == ZYDIS_CATEGORY_COND_BR;
    result.category = categorize(result.flow, std::ranges::any_of(all, is_vector_register),
                                 accesses_memory(decoded, all, ZYDIS_OPERAND_ACTION_MASK_WRITE),
                                 accesses_memory(decoded, all, ZYDIS_OPERAND_ACTION_MASK_READ));
    result.stack_growth = stack_growth_of(decoded, visible);
    for (const ZydisDecodedOperand& operand : visible) {
      if (const auto stack_operand = stack_operand_of(operand)) result.stack_operand = stack_operand;
      const bool is_memory = operand.type == ZYDIS_OPERAND_TYPE_MEMORY;
      if (is_memory && (operand.mem.segment == ZYDIS_REGISTER_FS || operand.mem.segment == ZYDIS_REGISTER_GS)) continue;
      u64 absolute = 0;
      if (ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&decoded, &operand, address, &absolute))) {
        (is_memory ? result.reference : result.target) = absolute;
      }
    }
    if (decoded.mnemonic == ZYDIS_MNEMONIC_MOV && is_rsp(visible[1])) {
      result.stack_operand = {kDwarfRsp, 0, StackOperand::Use::address};
    }
    write_text(decoded, visible, result);
    if (decoded.mnemonic == ZYDIS_MNEMONIC_NOP) result.operands.clear();  // they only give it its length
    return result;
  }

  u32 alignment() const override { return 1; }
  u32 stack_pointer() const override { return kDwarfRsp; }

  std::string register_name(u32 number) const override {
    static constexpr std::array kFirst{"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"};
    if (number < kFirst.size()) return kFirst[number];
    if (number == 16) return "ra";
    return number > 16 && number <= 32 ? fmt::format("xmm{}", number - 17) : fmt::format("r{}", number);
  }

 private:
  void write_text(const ZydisDecodedInstruction& decoded, Operands operands, Instruction& result) const {
    std::array<char, 1024> buffer;
    const ZydisFormatterToken* token = nullptr;
    ZyanStatus status =
        ZydisFormatterTokenizeInstruction(&formatter_, &decoded, operands.data(), operands.size(), buffer.data(),
                                          buffer.size(), result.address, &token, nullptr);
    for (std::string* part = &result.mnemonic; ZYAN_SUCCESS(status); status = ZydisFormatterTokenNext(&token)) {
      ZydisTokenType type = 0;
      ZyanConstCharPointer text = nullptr;
      ZydisFormatterTokenGetValue(token, &type, &text);
      if (type == ZYDIS_TOKEN_MNEMONIC) {
        *std::exchange(part, &result.operands) += familiar(text);
      } else if (type != ZYDIS_TOKEN_WHITESPACE || !part->empty()) {
        *part += text;
      }
    }
  }

  ZydisDecoder decoder_{};
  ZydisFormatter formatter_{};
};

}  // namespace

std::unique_ptr<Disassembler> make_x86_disassembler(Syntax syntax) { return std::make_unique<X86Disassembler>(syntax); }

}  // namespace tally::disasm
