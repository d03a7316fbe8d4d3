// A64, the instruction set of AArch64. Every instruction has four bytes.
#include "qemu/decode/decoder.h"

namespace tally::guest {
namespace {

enum Register : u32 { kFramePointer = 29, kLink = 30, kSp = 31 };

void system(Instruction& out, u32 bits) {
  const u32 without_register = bits & ~0x1fU;
  if (bits == 0xd503207f) {
    out.effect = SystemEffect::wait;
  } else if ((bits & 0xfffff0df) == 0xd50340df || without_register == 0xd51b4220) {  // daifset, daifclr, daif
    out.effect = SystemEffect::status;
  } else if ((bits & 0xfffff0ff) == 0xd50040bf || without_register == 0xd5184200) {  // spsel
    out.stack_write = StackWrite::replaced;
  } else if ((without_register & ~0x70000U) == 0xd518c000) {  // vbar_el1 to vbar_el3
    out.write_system_register(SystemEffect::vector_base, field(bits, 4, 0));
  }
  out.row.may_stop = field(bits, 20, 19) != 0;  // cache operations and system registers
}

void control(Instruction& out, u32 bits) {
  const auto offset = [&](int high, int low) { return 4 * sign_extend(field(bits, high, low), high - low + 1); };
  if (field(bits, 30, 26) == 0x05) {
    out.transfer(bit(bits, 31) ? Flow::call : Flow::jump, out.address + offset(25, 0));
  } else if (bits >> 24 == 0x54 || field(bits, 30, 26) == 0x0d) {  // b.cond, cbz, tbz
    out.transfer(Flow::jump, out.address + offset(field(bits, 30, 25) == 0x1b ? 18 : 23, 5));
    out.conditional = true;
  } else if (bits >> 21 == 0x6b4) {
    out.transfer_indirectly(Flow::trap_return);
  } else if (bits >> 25 == 0x6b) {  // br, blr and ret, also with pointer authentication
    const u32 operation = field(bits, 22, 21);
    const bool returns = operation == 2 || field(bits, 9, 5) == kLink;
    out.transfer_indirectly(operation == 1 ? Flow::call : returns ? Flow::ret : Flow::jump);
  } else if (bits >> 24 == 0xd4) {  // svc, hvc, smc, brk, hlt
    out.flow = Flow::system_call;
  } else if (bits >> 22 == 0x354) {
    system(out, bits);
  }
}

void access(Instruction& out, u32 bits) {
  const bool is_pair = field(bits, 29, 27) == 5;
  const bool is_single = field(bits, 29, 27) == 7;
  const bool is_vector = bit(bits, 26);
  out.access_memory(1);
  out.row.may_skip_accesses = !is_pair && (!is_single || bit(bits, 23));
  if (field(bits, 9, 5) != kSp) return;
  if (is_pair && bit(bits, 23)) {
    const u32 scale = is_vector ? 2 + field(bits, 31, 30) : 2 + field(bits, 31, 31);
    out.stack_change = static_cast<i32>(sign_extend(field(bits, 21, 15), 7) * (1 << scale));
  } else if (is_single && (bits & 0x01200400) == 0x400) {
    out.stack_change = static_cast<i32>(sign_extend(field(bits, 20, 12), 9));
  } else if ((bits & 0xbe800000) == 0x0c800000 || (bits & 0xff200400) == 0xd9200400) {  // ld1 and stg, with write-back
    out.stack_write = StackWrite::computed;
  }
}

// In most instructions, register 31 is zero rather than the stack pointer.
void write_register_31(Instruction& out, u32 bits) {
  const u32 source = field(bits, 9, 5);
  const bool adds_immediate = (bits & 0xbf800000) == 0x91000000;
  const bool adds_register = (bits & 0xbfe00000) == 0x8b200000;
  const bool masks = (bits & 0x9f800000) == 0x92000000 && field(bits, 30, 29) != 3;
  if (adds_immediate && source == kSp) {
    const auto amount = static_cast<i32>(field(bits, 21, 10) << (bit(bits, 22) ? 12 : 0));
    out.stack_change = bit(bits, 30) ? -amount : amount;
  } else if (adds_immediate || adds_register || masks) {
    out.stack_write = source == kSp || source == kFramePointer ? StackWrite::computed : StackWrite::replaced;
  } else if ((bits & 0xffa0f000) == 0x04205000) {  // addvl, addpl
    out.stack_write = StackWrite::computed;
  }
}

}  // namespace

void decode_a64(Instruction& out) {
  const u32 bits = out.bits;
  if ((bits & 0x0a000000) == 0x08000000) {
    access(out, bits);
  } else if (field(bits, 28, 26) == 5) {
    control(out, bits);
  } else if (bits >> 16 == 0) {
    out.row.undefined = true;
  } else if ((bits & 0x9e000000) == 0x84000000) {  // SVE accesses
    out.row.may_stop = true;
  } else if (field(bits, 4, 0) == kSp) {
    write_register_31(out, bits);
  }
}

}  // namespace tally::guest
