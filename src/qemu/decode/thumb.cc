// Thumb. An instruction has one or two halfwords, and an IT instruction makes up to four others conditional.
// Cortex-M differs from Cortex-A and Cortex-R only in the instructions that reach its system registers.
#include "qemu/decode/arm_shared.h"

namespace tally::guest {
namespace {

using namespace arm;

enum SpecialRegister : u32 {
  kMsp = 8,
  kPsp = 9,
  kPrimask = 16,
  kBasepri = 17,
  kBasepriMax = 18,
  kFaultmask = 19,
  kControl = 20,
};
constexpr u32 kCalleeSaved = 0x0ff0;  // r4-r11

class ThumbDecoder {
 public:
  explicit ThumbDecoder(bool is_cortex_m) : is_cortex_m_(is_cortex_m) {}

  void decode(Instruction& out) {
    const bool in_it_block = it_remaining_ > 0;
    it_remaining_ -= in_it_block ? 1 : 0;
    const bool had_restored = has_loaded_registers_ && has_set_psp_;
    out.row.length == 2 ? narrow(out, out.bits) : wide(out, std::rotl(out.bits, 16));
    out.conditional |= in_it_block;
    out.restores_task = has_loaded_registers_ && has_set_psp_ && !had_restored;
  }

 private:
  void narrow(Instruction& out, u32 bits) {
    const u64 pc = out.address + 4;
    const bool is_load = bit(bits, 11);
    if (bits >> 11 == 0x1c) {
      out.transfer(Flow::jump, pc + sign_extend(field(bits, 10, 0) << 1, 12));
    } else if (bits >> 8 == 0xdf || bits >> 8 == 0xbe || bits >> 6 == 0x2ea) {  // svc, bkpt, hlt
      out.flow = Flow::system_call;
    } else if (bits >> 8 == 0xde) {
      out.row.undefined = true;
    } else if (bits >> 12 == 0xd) {
      out.transfer(Flow::jump, pc + sign_extend(field(bits, 7, 0) << 1, 9));
      out.conditional = true;
    } else if ((bits & 0xf500) == 0xb100) {  // cbz, cbnz
      out.transfer(Flow::jump, pc + (field(bits, 9, 9) << 6 | field(bits, 7, 3) << 1));
      out.conditional = true;
    } else if (bits >> 8 == 0xbf && field(bits, 3, 0) != 0) {
      it_remaining_ = 4 - std::countr_zero(bits);
    } else if (bits >> 8 == 0xbf) {
      bits == 0xbf30 ? wait(out) : void(out.invites_trap = true);
    } else if (bits >> 5 == 0x5b3) {  // cps
      write_status(out, false);
      if (is_cortex_m_) out.effect = bit(bits, 4) ? SystemEffect::disable_interrupts : SystemEffect::enable_interrupts;
    } else if (bits >> 8 == 0xb0) {
      write_back(out, kSp, !bit(bits, 7), 4 * field(bits, 6, 0));
    } else if (bits >> 10 == 0x11) {
      high_register_operation(out, bits);
    } else if ((bits & 0xf600) == 0xb400) {  // push, pop
      out.access_memory(std::popcount(field(bits, 8, 0)));
      write_back(out, kSp, is_load, 4 * out.row.accesses);
      if (is_load && bit(bits, 8)) load_register(out, kPc, kSp);
    } else if (bits >> 12 == 0xc) {
      out.access_memory(std::popcount(field(bits, 7, 0)));
      note_registers(out, is_load, field(bits, 10, 8), field(bits, 7, 0));
    } else if (bits >= 0x4800 && bits < 0xa000) {
      out.access_memory(1);
    }
  }

  static void high_register_operation(Instruction& out, u32 bits) {
    enum : u32 { kAdd, kCompare, kMove, kBranch };
    const u32 operation = field(bits, 9, 8);
    const u32 from = field(bits, 6, 3);
    const u32 to = field(bits, 7, 7) << 3 | field(bits, 2, 0);
    if (operation == kBranch && bit(bits, 7)) {
      out.transfer_indirectly(Flow::call);
    } else if (operation == kAdd && to == kPc) {
      out.transfer_indirectly(Flow::jump);
    } else if (operation == kBranch || (operation == kMove && to == kPc)) {
      from == kLr ? out.transfer_indirectly(Flow::ret) : out.transfer_indirectly(Flow::jump, from);
    } else if (operation != kCompare && to == kSp) {
      out.stack_write = operation == kAdd ? StackWrite::computed : stack_write_from(from);
    }
    if (operation == kBranch && bit(bits, 2)) out.stack_write = StackWrite::replaced;  // to the non-secure state
  }

  void wide(Instruction& out, u32 bits) {
    const u32 first = bits >> 16;
    const u32 base = field(bits, 19, 16);
    const bool is_load = bit(bits, 20);
    if (first >> 11 == 0x1e && bit(bits, 15)) {
      branch_or_control(out, bits);
    } else if (bits == 0xe97fe97f) {  // sg, to the secure state
      out.stack_write = StackWrite::replaced;
    } else if ((first & 0xfe40) == 0xe800 && bit(bits, 24) == bit(bits, 23)) {  // rfe, srs
      out.access_memory(2);
      is_load ? out.transfer_indirectly(Flow::trap_return) : void(out.stack_write = StackWrite::computed);
    } else if ((first & 0xfe40) == 0xe800) {
      transfer_multiple(out, bits);
      note_registers(out, is_load, base, field(bits, 15, 0));
    } else if ((bits & 0xfff0ffe0) == 0xe8d0f000) {  // tbb, tbh
      out.access_memory(1);
      out.transfer_indirectly(Flow::jump);
    } else if ((first & 0xfe40) == 0xe840 && (first & 0x120) != 0) {  // ldrd, strd
      out.access_memory(1);
      if (bit(bits, 21)) write_back(out, base, bit(bits, 23), 4 * field(bits, 7, 0));
      note_registers(out, is_load, base, 1U << field(bits, 15, 12) | 1U << field(bits, 11, 8));
    } else if ((first & 0xfe40) == 0xe840) {  // exclusive accesses
      out.access_memory(1);
      out.row.may_skip_accesses = true;
    } else if ((first & 0xec00) == 0xec00) {
      if ((first & 0x0300) != 0x0300) coprocessor(out, bits);
      out.saves_on_task_stack = out.row.accesses > 0 && !is_load && base == psp_copy_;
    } else if (first >> 9 == 0x7c) {
      single_access(out, bits);
    } else if ((first & 0xffd0) == 0xfb90) {  // a division can trap
      out.row.may_stop = true;
    } else if ((first >> 9 == 0x75 || first >> 11 == 0x1e) && field(bits, 11, 8) == kSp) {
      write_stack_pointer(out, bits);
    }
  }

  void single_access(Instruction& out, u32 bits) {
    const u32 base = field(bits, 19, 16);
    const bool is_load = bit(bits, 20);
    const bool is_word = field(bits, 22, 21) == 2;
    if (is_load && !is_word && field(bits, 15, 12) == kPc) return;  // a hint to preload
    out.access_memory(1);
    if (bit(bits, 24) && !is_load) {  // vld1, vst1 and the like
      if (base == kSp && field(bits, 3, 0) != kPc) out.stack_write = StackWrite::computed;
      return;
    }
    if (!bit(bits, 23) && bit(bits, 11) && bit(bits, 8)) write_back(out, base, bit(bits, 9), field(bits, 7, 0));
    if (!is_word) return;
    if (is_load) load_register(out, field(bits, 15, 12), base);
    note_registers(out, is_load, base, 1U << field(bits, 15, 12));
  }

  static void write_stack_pointer(Instruction& out, u32 bits) {
    const u32 first = bits >> 16 & ~0x400U;
    const u32 immediate = field(bits, 26, 26) << 11 | field(bits, 14, 12) << 8 | field(bits, 7, 0);
    const u32 rotated =
        immediate < 0x100 ? immediate : std::rotr(0x80 | (immediate & 0x7f), static_cast<int>(immediate >> 7));
    if (first == 0xf20d || first == 0xf2ad) {  // addw, subw
      write_back(out, kSp, first == 0xf20d, immediate);
    } else if (first == 0xf10d || first == 0xf1ad) {
      write_back(out, kSp, first == 0xf10d, rotated);
    } else {
      out.stack_write = stack_write_from(first == 0xea4f ? field(bits, 3, 0) : field(bits, 19, 16));
    }
  }

  void branch_or_control(Instruction& out, u32 bits) {
    const u64 pc = out.address + 4;
    const u32 sign = field(bits, 26, 26);
    const u32 j1 = field(bits, 13, 13);
    const u32 j2 = field(bits, 11, 11);
    const u32 low = field(bits, 10, 0) << 1;
    const u32 far = sign << 24 | (j1 ^ sign ^ 1) << 23 | (j2 ^ sign ^ 1) << 22 | field(bits, 25, 16) << 12 | low;
    if (bit(bits, 12)) {
      out.transfer(bit(bits, 14) ? Flow::call : Flow::jump, static_cast<u32>(pc + sign_extend(far, 25)));
    } else if (bit(bits, 14) && !is_cortex_m_) {  // blx, to A32
      out.transfer(Flow::call, static_cast<u32>((pc & ~u64{3}) + sign_extend(far, 25)));
    } else if (bit(bits, 14)) {  // the loops of v8.1-M
      out.transfer_indirectly(Flow::jump);
      out.conditional = true;
    } else if (field(bits, 25, 23) != 7) {
      out.transfer(Flow::jump,
                   pc + sign_extend(sign << 20 | j2 << 19 | j1 << 18 | field(bits, 21, 16) << 12 | low, 21));
      out.conditional = true;
    } else if (sign != 0) {  // udf, hvc, smc
      bit(bits, 13) || is_cortex_m_ ? void(out.row.undefined = true) : void(out.flow = Flow::system_call);
    } else if (bits == 0xf3af8003) {
      wait(out);
    } else {
      out.invites_trap = true;
      is_cortex_m_ ? cortex_m_control(out, bits) : control(out, bits);
    }
  }

  static void control(Instruction& out, u32 bits) {
    if ((bits & 0xffffff00) == 0xf3de8f00) {  // subs pc, lr
      out.transfer_indirectly(Flow::trap_return);
    } else if (bits >> 16 == 0xf3af && field(bits, 10, 8) != 0) {  // cps
      write_status(out, bit(bits, 8));
    } else if ((bits & 0xfff00120) == 0xf3800100) {  // msr cpsr_c
      write_status(out, true);
    }
  }

  void cortex_m_control(Instruction& out, u32 bits) {
    const u32 special = field(bits, 7, 0);
    const u32 from = field(bits, 19, 16);
    if (bits >> 16 == 0xf3ef && special == kPsp) psp_copy_ = field(bits, 11, 8);  // mrs
    if (bits >> 21 != 0x79c) return;                                              // anything but msr
    if (special == kMsp || special == kPsp || special == kControl) out.stack_write = StackWrite::replaced;
    has_set_psp_ |= special == kPsp;
    switch (special) {
      case kPsp: return out.write_system_register(SystemEffect::process_stack, from);
      case kPrimask: return out.write_system_register(SystemEffect::primask, from);
      case kBasepri: return out.write_system_register(SystemEffect::basepri, from);
      case kBasepriMax: return out.write_system_register(SystemEffect::basepri_max, from);
      case kFaultmask: return out.write_system_register(SystemEffect::faultmask, from);
      case kControl: return out.write_system_register(SystemEffect::control, from);
      default: return;
    }
  }

  void note_registers(Instruction& out, bool is_load, u32 base, u32 list) {
    out.saves_on_task_stack = !is_load && base == psp_copy_;
    if (is_load && base != kSp) loaded_ |= list & kCalleeSaved;
    has_loaded_registers_ = std::popcount(loaded_) >= 4;
  }

  bool is_cortex_m_;
  int it_remaining_ = 0;
  u32 psp_copy_ = kNoRegister;  // the register that PSP has been read into
  u32 loaded_ = 0;
  bool has_loaded_registers_ = false;
  bool has_set_psp_ = false;
};

}  // namespace

void decode_thumb(std::span<Instruction> sequence, bool is_cortex_m) {
  ThumbDecoder decoder(is_cortex_m);
  for (Instruction& instruction : sequence) decoder.decode(instruction);
}

}  // namespace tally::guest
