// RISC-V, 32 and 64 bits. A jump is a call if it writes a link register, and a return if it goes through ra or t0.
// Trap vectors are not in a table but written to mtvec or stvec, so a run's constants are followed to find them.
// A task switch saves s0-s11; s2-s11 are the ones with consecutive numbers.
#include <optional>

#include "qemu/plugin/decoder.h"

namespace tally::guest {
namespace {

enum Register : u32 { kZero = 0, kRa = 1, kSp = 2, kT0 = 5, kFramePointer = 8, kS2 = 18, kS11 = 27 };
enum Csr : u32 { kStatus = 0x00, kEnable = 0x04, kVector = 0x05, kResumeAddress = 0x41, kPending = 0x44 };
constexpr u32 kVectoredCauses = 64;

class RiscvRun {
 public:
  explicit RiscvRun(bool is_64_bit) : is_64_bit_(is_64_bit) { values_[kZero].constant = 0; }

  std::vector<Vector> decode(std::span<Instruction> run) {
    for (Instruction& instruction : run) {
      instruction.step.length == 2 ? compressed(instruction, instruction.bits & 0xffff) : full(instruction);
      instruction.target = wrap(instruction.target);
      instruction.on_new_stack = on_new_stack_;
      instruction.edits_return |= edits_return_;
      previous_ = instruction.bits;
    }
    sets_.mark_whole_sets();
    return std::move(vectors_);
  }

 private:
  struct Value {
    std::optional<u64> constant;
    std::optional<i64> past_resume_address;
  };

  u64 wrap(u64 value) const { return is_64_bit_ ? value : static_cast<u32>(value); }

  void full(Instruction& out) {
    const u32 bits = out.bits;
    const u32 rd = field(bits, 11, 7);
    const u32 function = field(bits, 14, 12);
    const u32 rs1 = field(bits, 19, 15);
    const i64 immediate = sign_extend(bits >> 20, 12);
    const i64 upper = sign_extend(bits & 0xfffff000, 32);
    const bool is_whole_register = function == (is_64_bit_ ? 3U : 2U);
    switch (field(bits, 6, 0)) {
      case 0x03: return load(out, rd, rs1, is_whole_register);
      case 0x23: return store(out, field(bits, 24, 20), rs1, is_whole_register);
      case 0x07:  // floating-point and vector accesses
      case 0x27: out.step.may_skip_accesses = function == 0 || function > 4; return out.access_memory(1);
      case 0x2f: out.step.may_skip_accesses = true; return load(out, rd, rs1, false);  // atomics
      case 0x0f: return fence_or_cache_operation(out, function);
      case 0x13:
      case 0x1b: return operate(rd, rs1, function, immediate);
      case 0x17: return write(rd, kZero, {out.address + upper});
      case 0x37: return write(rd, kZero, {upper});
      case 0x33: return write(rd, rs1, {});
      case 0x63: return branch(out, branch_offset(bits));
      case 0x67: return jump_through(out, rd, rs1, immediate);
      case 0x6f: return out.transfer(rd != kZero ? Flow::call : Flow::jump, out.address + jump_offset(bits));
      case 0x73: return function == 0 || function == 4 ? system(out) : csr(out, rd, rs1, function);
      default: out.step.undefined = bits == ~0U; values_[rd] = {};
    }
    values_[kZero].constant = 0;
  }

  void compressed(Instruction& out, u32 bits) {
    const u32 rd = field(bits, 11, 7);
    const u32 rs2 = field(bits, 6, 2);
    const u32 short_base = 8 + field(bits, 9, 7);
    const u32 short_reg = 8 + field(bits, 4, 2);
    const u32 function = field(bits, 15, 13);
    const i64 immediate = sign_extend(field(bits, 12, 12) << 5 | rs2, 6);
    const bool is_whole_register = function % 4 == (is_64_bit_ ? 3U : 2U);
    const bool is_integer = is_whole_register || function % 4 == 2;
    switch (field(bits, 1, 0) << 3 | function) {  // in octal: quadrant, function
      case 000: out.step.undefined = bits == 0; return write(short_reg, kSp, {});
      case 001 ... 003: return is_integer ? load(out, short_reg, short_base, is_whole_register) : out.access_memory(1);
      case 004 ... 007: return store(out, short_reg, short_base, is_whole_register);
      case 010: return operate(rd, rd, 0, immediate);
      case 011: return is_64_bit_ ? operate(rd, rd, 0, immediate) : short_jump(out, Flow::call, bits);
      case 012: return write(rd, kZero, {immediate});
      case 013: return rd == kSp ? void() : write(rd, kZero, {immediate * 4096});
      case 014: return field(bits, 11, 10) == 2 ? operate(short_base, short_base, 7, immediate) : forget(short_base);
      case 015: return short_jump(out, Flow::jump, bits);
      case 016 ... 017: return branch(out, short_branch_offset(bits));
      case 020: return operate(rd, rd, 1, immediate & 63);
      case 021 ... 023: return is_integer ? load(out, rd, kSp, is_whole_register) : out.access_memory(1);
      case 024: return register_operation(out, field(bits, 12, 12) != 0, rd, rs2);
      default: return store(out, rs2, kSp, is_whole_register);
    }
  }

  void register_operation(Instruction& out, bool second_form, u32 rd, u32 rs2) {
    if (rs2 != kZero) return second_form ? write(rd, rd, {}) : write(rd, rs2, values_[rs2]);  // c.add, c.mv
    if (rd != kZero) return jump_through(out, second_form ? kRa : kZero, rd, 0);
    out.flow = Flow::system_call;  // c.ebreak
  }

  static i64 branch_offset(u32 b) {
    return sign_extend(b >> 31 << 12 | field(b, 7, 7) << 11 | field(b, 30, 25) << 5 | field(b, 11, 8) << 1, 13);
  }
  static i64 jump_offset(u32 b) {
    return sign_extend(b >> 31 << 20 | field(b, 19, 12) << 12 | field(b, 20, 20) << 11 | field(b, 30, 21) << 1, 21);
  }
  static i64 short_branch_offset(u32 b) {
    const u32 high = field(b, 12, 12) << 8 | field(b, 6, 5) << 6 | field(b, 2, 2) << 5;
    return sign_extend(high | field(b, 11, 10) << 3 | field(b, 4, 3) << 1, 9);
  }
  static void short_jump(Instruction& out, Flow flow, u32 b) {
    const u32 high = field(b, 12, 12) << 11 | field(b, 8, 8) << 10 | field(b, 10, 9) << 8 | field(b, 6, 6) << 7;
    const u32 low = field(b, 7, 7) << 6 | field(b, 2, 2) << 5 | field(b, 11, 11) << 4 | field(b, 5, 3) << 1;
    out.transfer(flow, out.address + sign_extend(high | low, 12));
  }
  static void branch(Instruction& out, i64 offset) {
    out.transfer(Flow::jump, out.address + offset);
    out.conditional = true;
  }

  void jump_through(Instruction& out, u32 link, u32 base, i64 offset) {
    const Flow flow = link != kZero ? Flow::call : Flow::jump;
    const bool follows_auipc = field(previous_, 6, 0) == 0x17 && field(previous_, 11, 7) == base;
    if (follows_auipc) return out.transfer(flow, (*values_[base].constant + offset) & ~u64{1});
    out.transfer_indirectly(link == kZero && (base == kRa || base == kT0) ? Flow::ret : flow);
    out.edits_return = base != kRa;
  }

  static void fence_or_cache_operation(Instruction& out, u32 function) {
    out.invites_trap = function != 2;
    out.step.may_stop = function == 2;
  }

  static void system(Instruction& out) {
    switch (out.bits) {
      case 0x00000073:
      case 0x00100073: out.flow = Flow::system_call; return;  // ecall, ebreak
      case 0x10200073:
      case 0x30200073:
      case 0x70200073: return out.transfer_indirectly(Flow::trap_return);  // sret, mret, mnret
      case 0x10500073: out.step.waits = out.invites_trap = true; break;    // wfi
      default: break;
    }
    out.step.may_stop = true;
  }

  void csr(Instruction& out, u32 rd, u32 rs1, u32 function) {
    const u32 number = out.bits >> 20;
    const bool is_trap_register = number >> 8 == 1 || number >> 8 == 3;  // of supervisor or machine mode
    const u32 name = is_trap_register ? number & 0xff : ~0U;
    const bool replaces = function % 4 == 1;
    const Value source = function < 4 ? values_[rs1] : Value{};
    out.step.may_stop = true;
    out.step.undefined = number >> 10 == 3 && (replaces || rs1 != kZero);  // it writes a read-only register
    out.invites_trap = (name == kStatus || name == kEnable || name == kPending) && rs1 != kZero;
    out.sets_resume_address = name == kResumeAddress && replaces;
    out.steps_over_fault = out.sets_resume_address && source.past_resume_address.value_or(0) > 0;
    if (name == kVector && replaces && source.constant) add_vectors(wrap(*source.constant));
    write(rd, kZero, name == kResumeAddress ? Value{.past_resume_address = 0} : Value{});
  }

  void add_vectors(u64 setting) {
    const u64 base = setting & ~u64{3};
    vectors_.push_back({base});
    if (setting % 4 != 1) return;
    for (u32 cause = 1; cause < kVectoredCauses; cause++)
      vectors_.push_back({base + 4 * cause, kInterrupts, cause, true});
  }

  void load(Instruction& out, u32 rd, u32 base, bool is_whole_register) {
    out.access_memory(1);
    if (is_whole_register) sets_.note(out, Access::load, base, rd);
    const bool had_edited = edits_return_;
    write(rd, kZero, {});
    if (base == kSp) edits_return_ = had_edited;
  }

  void store(Instruction& out, u32 reg, u32 base, bool is_whole_register) {
    out.access_memory(1);
    if (is_whole_register) sets_.note(out, Access::store, base, reg);
  }

  // addi, slli, ori and andi are enough to build an address.
  void operate(u32 rd, u32 rs1, u32 function, i64 immediate) {
    const Value& source = values_[rs1];
    Value result;
    if (source.constant && function == 0) result.constant = *source.constant + immediate;
    if (source.constant && function == 1) result.constant = *source.constant << (immediate & 63);
    if (source.constant && function == 6) result.constant = *source.constant | immediate;
    if (source.constant && function == 7) result.constant = *source.constant & immediate;
    if (source.past_resume_address && function == 0)
      result.past_resume_address = *source.past_resume_address + immediate;
    write(rd, rs1, result);
  }

  void forget(u32 rd) { values_[rd] = {}; }

  void write(u32 rd, u32 source, Value value) {
    if (rd == kZero) return;
    if (rd == kSp && source != kSp) on_new_stack_ = source != kFramePointer;
    edits_return_ |= rd == kRa;
    values_[rd] = value;
  }

  bool is_64_bit_;
  bool on_new_stack_ = false;
  bool edits_return_ = false;
  u32 previous_ = 0;
  Value values_[32];
  RegisterSets sets_{kS2, kS11};
  std::vector<Vector> vectors_;
};

class RiscvDecoder : public Decoder {
 public:
  explicit RiscvDecoder(bool is_64_bit) : is_64_bit_(is_64_bit) {}

  u8 length_of(u32 bits) const override { return field(bits, 1, 0) == 3 ? 4 : 2; }
  std::vector<Vector> decode(std::span<Instruction> run) const override { return RiscvRun(is_64_bit_).decode(run); }

 private:
  bool is_64_bit_;
};

}  // namespace

std::unique_ptr<Decoder> make_riscv_decoder(bool is_64_bit) { return std::make_unique<RiscvDecoder>(is_64_bit); }

}  // namespace tally::guest
