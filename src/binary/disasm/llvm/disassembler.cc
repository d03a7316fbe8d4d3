// Thumb, AArch64 and RISC-V, through LLVM's machine-code layer.
//
// LLVM keeps a memory operand in the form of its encoding, scaled and packed differently for each of dozens of
// opcodes. Its text has one form for each CPU, so stack operands are read from the text.
#include <llvm-c/Target.h>
#include <llvm/MC/MCAsmInfo.h>
#include <llvm/MC/MCContext.h>
#include <llvm/MC/MCDisassembler/MCDisassembler.h>
#include <llvm/MC/MCInstPrinter.h>
#include <llvm/MC/MCInstrAnalysis.h>
#include <llvm/MC/MCInstrInfo.h>
#include <llvm/MC/MCRegisterInfo.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/MCTargetOptions.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Object/ELFObjectFile.h>

#include <mutex>

#include "base/support/error.h"
#include "binary/disasm/backends.h"

namespace tally::disasm {
namespace {

using llvm::StringRef;

constexpr i64 kArmAlways = 14;

struct Cpu {
  u32 alignment;
  u32 stack_pointer;
  u32 frame_pointer;
  StringRef frame_pointer_name;
  StringRef vector_register_initials;  // each is followed by a digit, or on RISC-V by t, s or a
};

constexpr Cpu kThumb{2, 13, 7, "r7", "sdq"};
constexpr Cpu kAArch64{4, 31, 29, "x29", "bhsdqvzp"};
constexpr Cpu kRiscV{2, 2, 8, "s0", "fv"};

void register_targets() {
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64Disassembler();
  LLVMInitializeARMTargetInfo();
  LLVMInitializeARMTargetMC();
  LLVMInitializeARMDisassembler();
  LLVMInitializeRISCVTargetInfo();
  LLVMInitializeRISCVTargetMC();
  LLVMInitializeRISCVDisassembler();
}

// The file's build attributes say which extensions it uses; some of them share encodings.
std::pair<llvm::Triple, std::string> target_of(const elf::File& file) {
  auto object = llvm::object::ObjectFile::createObjectFile(llvm::MemoryBufferRef(to_text(file.bytes()), file.name()));
  if (!object) fail("cannot disassemble {}: {}", file.name(), llvm::toString(object.takeError()));
  llvm::Triple triple = (*object)->makeTriple();
  if (triple.isAArch64()) return {triple, "+all"};
  const auto stated = llvm::expectedToOptional((*object)->getFeatures());
  const std::string features = stated ? stated->getString() : "";
  if (triple.isRISCV()) {
    const bool has_attributes = stated && file.find_section(".riscv.attributes") != nullptr;
    return {triple, has_attributes ? features : "+m,+a,+f,+d,+c"};
  }
  const StringRef version = triple.getArchName().drop_until([](char c) { return c == 'v'; });
  triple.setArchName("thumb" + (version.empty() ? "v8m.main" : version.str()));
  return {triple, version.empty() ? "+dsp,+fp-armv8d16,+8msecext" : features};
}

// "r0, [sp, #8]" and "a0, 8(sp)" as their registers and numbers.
llvm::SmallVector<StringRef> words_of(StringRef operands) {
  llvm::SmallVector<StringRef> words;
  llvm::SplitString(operands, words, " ,[](){}#!");
  return words;
}

std::optional<i64> number_in(StringRef word) {
  i64 value = 0;
  return word.getAsInteger(0, value) ? std::nullopt : std::optional(value);
}

class LlvmDisassembler : public Disassembler {
 public:
  LlvmDisassembler(const elf::File& file, const llvm::Triple& triple, const std::string& features)
      : cpu_(triple.isThumb() ? kThumb : (triple.isAArch64() ? kAArch64 : kRiscV)), is_64_bit_(file.is_64_bit()) {
    std::string error;
    const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple.str(), error);
    if (target == nullptr) fail("cannot disassemble {}: {}", file.name(), error);
    registers_.reset(target->createMCRegInfo(triple.str()));
    assembly_.reset(target->createMCAsmInfo(*registers_, triple.str(), llvm::MCTargetOptions()));
    subtarget_.reset(target->createMCSubtargetInfo(triple.str(), "", features));
    opcodes_.reset(target->createMCInstrInfo());
    context_ = std::make_unique<llvm::MCContext>(triple, assembly_.get(), registers_.get(), subtarget_.get());
    decoder_.reset(target->createMCDisassembler(*subtarget_, *context_));
    analysis_.reset(target->createMCInstrAnalysis(opcodes_.get()));
    printer_.reset(target->createMCInstPrinter(triple, 0, *assembly_, *opcodes_, *registers_));
    printer_->setPrintBranchImmAsAddress(true);
  }

  std::optional<Instruction> decode(Bytes code, u64 address) override {
    llvm::MCInst decoded;
    u64 length = 0;
    if (decoder_->getInstruction(decoded, length, {code.data(), code.size()}, address, llvm::nulls()) ==
        llvm::MCDisassembler::Fail) {
      return std::nullopt;
    }
    Instruction result{.address = address, .length = static_cast<u32>(length)};
    write_text(decoded, result);
    find_flow(decoded, result);
    const llvm::MCInstrDesc& opcode = opcodes_->get(decoded.getOpcode());
    result.category = categorize(result.flow, uses_vector_register(result), opcode.mayStore(), opcode.mayLoad());
    result.reference = analysis_->evaluateMemoryOperandAddress(decoded, subtarget_.get(), address, length);
    find_stack_use(opcode, result);
    analysis_->updateState(decoded, address);  // so that RISC-V's auipc and jalr give a target
    return result;
  }

  u32 alignment() const override { return cpu_.alignment; }
  u32 stack_pointer() const override { return cpu_.stack_pointer; }

  std::string register_name(u32 number) const override {
    if (&cpu_ == &kAArch64 && number <= 31) return number == 31 ? "sp" : fmt::format("x{}", number);
    if (&cpu_ == &kAArch64 && number >= 64 && number < 96) return fmt::format("v{}", number - 64);
    if (&cpu_ == &kThumb && number >= 64 && number < 96) return fmt::format("s{}", number - 64);
    const std::optional<unsigned> known = registers_->getLLVMRegNum(number, false);
    if (!known) return fmt::format("r{}", number);
    std::string name;
    llvm::raw_string_ostream stream(name);
    printer_->printRegName(stream, *known);
    return name;
  }

 private:
  void write_text(const llvm::MCInst& decoded, Instruction& result) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    printer_->printInst(&decoded, result.address, "", *subtarget_, stream);
    std::ranges::replace(text, '\t', ' ');
    const auto [mnemonic, operands] = StringRef(text).trim().split(' ');
    result.mnemonic = mnemonic;
    result.operands = operands.trim();
  }

  void find_flow(const llvm::MCInst& decoded, Instruction& result) const {
    const StringRef mnemonic = result.mnemonic;
    const StringRef operands = result.operands;
    // Thumb returns by writing the program counter in several ways, which LLVM does not mark as returns.
    const bool is_thumb_return =
        &cpu_ == &kThumb && ((mnemonic.starts_with("bx") && operands == "lr") || operands.starts_with("pc, [sp]") ||
                             (mnemonic.starts_with("pop") && operands.ends_with("pc}")));
    if (analysis_->isCall(decoded)) {
      result.flow = Flow::call;
    } else if (analysis_->isReturn(decoded) || is_thumb_return) {
      result.flow = Flow::ret;
    } else if (analysis_->mayAffectControlFlow(decoded, *registers_)) {
      result.flow = Flow::jump;
    } else {
      const bool traps = mnemonic.starts_with("udf") || mnemonic == "unimp" || mnemonic == "brk";
      result.flow = traps ? Flow::stop : Flow::next;
      return;
    }
    const int predicate = opcodes_->get(decoded.getOpcode()).findFirstPredOperandIdx();
    if (predicate >= 0 && static_cast<u32>(predicate) < decoded.getNumOperands() &&
        decoded.getOperand(predicate).isImm()) {
      result.is_conditional = decoded.getOperand(predicate).getImm() != kArmAlways;
    } else {
      result.is_conditional = analysis_->isConditionalBranch(decoded);
    }
    u64 target = 0;
    if (analysis_->evaluateBranch(decoded, result.address, result.length, target)) {
      result.target = is_64_bit_ ? target : static_cast<u32>(target);
    }
  }

  bool uses_vector_register(const Instruction& instruction) const {
    return llvm::any_of(words_of(instruction.operands), [&](StringRef word) {
      return word.size() > 1 && cpu_.vector_register_initials.contains(word[0]) &&
             (llvm::isDigit(word[1]) || (word[0] == 'f' && StringRef("tsa").contains(word[1])));
    });
  }

  static i64 pushed_size(const llvm::SmallVector<StringRef>& registers) {
    return static_cast<i64>(registers.size()) * (registers.front().starts_with("d") ? 8 : 4);
  }

  void find_stack_use(const llvm::MCInstrDesc& opcode, Instruction& result) const {
    using enum StackOperand::Use;
    const StringRef mnemonic = result.mnemonic;
    const auto words = words_of(result.operands);
    if (words.empty()) return;
    const std::optional<i64> last = number_in(words.back());
    if (mnemonic.contains("push") && &cpu_ == &kThumb) {
      result.stack_growth = pushed_size(words);
    } else if (words[0] == "sp" && last && (mnemonic.starts_with("sub") || mnemonic.starts_with("add"))) {
      const bool is_shifted = words.size() == 5 && words[3] == "lsl";
      const i64 amount = is_shifted ? number_in(words[2]).value_or(0) << *last : *last;
      if (words.size() == 2 || words[1] == "sp") result.stack_growth = mnemonic.starts_with("sub") ? amount : -amount;
    } else if (StringRef(result.operands).contains("[sp") && result.operands.ends_with('!')) {
      result.stack_growth = -last.value_or(0);
    } else if (opcode.mayLoad() || opcode.mayStore() || mnemonic.starts_with("add") || mnemonic.starts_with("m")) {
      const bool is_access = opcode.mayLoad() || opcode.mayStore();
      // The base comes last, or before its offset.
      const size_t base = words.size() - (last && words.size() > 1 ? 2 : 1);
      if (base == 0 || (words[base] != "sp" && words[base] != cpu_.frame_pointer_name)) return;
      const bool is_direct = result.operands.ends_with(']') || result.operands.ends_with(')');
      if (is_access ? !is_direct : words[0] == cpu_.frame_pointer_name) return;  // the latter sets up the frame
      result.stack_operand = {words[base] == "sp" ? cpu_.stack_pointer : cpu_.frame_pointer,
                              last ? *last : number_in(words[base - 1]).value_or(0),
                              is_access ? (opcode.mayStore() ? store : load) : address};
    }
  }

  const Cpu& cpu_;
  bool is_64_bit_;
  std::unique_ptr<llvm::MCRegisterInfo> registers_;
  std::unique_ptr<llvm::MCAsmInfo> assembly_;
  std::unique_ptr<llvm::MCSubtargetInfo> subtarget_;
  std::unique_ptr<llvm::MCInstrInfo> opcodes_;
  std::unique_ptr<llvm::MCContext> context_;
  std::unique_ptr<llvm::MCDisassembler> decoder_;
  std::unique_ptr<llvm::MCInstrAnalysis> analysis_;
  std::unique_ptr<llvm::MCInstPrinter> printer_;
};

}  // namespace

Disassembler* tally_new_llvm_disassembler(const elf::File& file) {
  static std::once_flag once;
  std::call_once(once, register_targets);
  const auto [triple, features] = target_of(file);
  return new LlvmDisassembler(file, triple, features);
}

}  // namespace tally::disasm
