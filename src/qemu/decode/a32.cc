// A32, the instruction set that Cortex-A and Cortex-R start in. Every instruction has four bytes and a condition.
// Anything that writes pc is a jump. If it also restores the status register (`movs pc, lr`, `ldm sp!, {pc}^`), it
// returns from a trap.
#include "qemu/decode/arm_shared.h"

namespace tally::guest {
namespace {

using namespace arm;

constexpr u32 kAlways = 14;
constexpr u32 kUnconditionalSpace = 15;

u32 branch_target(const Instruction& instruction) {
  return static_cast<u32>(instruction.address + 8 + 4 * sign_extend(field(instruction.bits, 23, 0), 24));
}

void unconditional(Instruction& out, u32 bits) {
  if (field(bits, 27, 25) == 5) {  // blx
    out.transfer(Flow::call, branch_target(out) + 2 * field(bits, 24, 24));
  } else if ((bits & 0x0e500000) == 0x08100000) {  // rfe
    out.access_memory(2);
    out.transfer_indirectly(Flow::trap_return);
  } else if ((bits & 0x0e500000) == 0x08400000) {  // srs, which pushes on the stack of any mode
    out.access_memory(2);
    out.stack_write = StackWrite::computed;
  } else if ((bits & 0x0ff10000) == 0x01000000) {  // cps
    write_status(out, bit(bits, 17));
  } else if ((bits & 0x0f100000) == 0x04000000) {  // vld1, vst1 and the like
    out.access_memory(1);
    if (field(bits, 19, 16) == kSp && field(bits, 3, 0) != kPc) out.stack_write = StackWrite::computed;
  } else {
    out.invites_trap = field(bits, 27, 20) == 0x57;  // barriers
  }
}

void data_processing(Instruction& out, u32 bits) {
  enum : u32 { kSub = 2, kAdd = 4, kFirstComparison = 8, kLastComparison = 11, kMove = 13 };
  const u32 operation = field(bits, 24, 21);
  const u32 to = field(bits, 15, 12);
  const u32 from = operation == kMove ? field(bits, 3, 0) : field(bits, 19, 16);
  const bool is_immediate = bit(bits, 25);
  if (operation >= kFirstComparison && operation <= kLastComparison) return;
  if (to == kPc) {
    const bool is_plain_move = operation == kMove && !is_immediate && field(bits, 11, 4) == 0;
    out.transfer_indirectly(bit(bits, 20) ? Flow::trap_return : is_plain_move && from == kLr ? Flow::ret : Flow::jump);
  } else if (to == kSp && from == kSp && is_immediate && (operation == kAdd || operation == kSub)) {
    write_back(out, kSp, operation == kAdd, std::rotr(field(bits, 7, 0), 2 * static_cast<int>(field(bits, 11, 8))));
  } else if (to == kSp) {
    out.stack_write = operation == kMove && is_immediate ? StackWrite::replaced : stack_write_from(from);
  }
}

void miscellaneous(Instruction& out, u32 bits) {
  const u32 reg = field(bits, 3, 0);
  if ((bits & 0x0ffffff0) == 0x012fff10) {  // bx
    out.transfer_indirectly(reg == kLr ? Flow::ret : Flow::jump);
  } else if ((bits & 0x0ffffff0) == 0x012fff30) {  // blx
    out.transfer_indirectly(Flow::call);
  } else if ((bits & 0x0fffffff) == 0x0160006e) {  // eret
    out.transfer_indirectly(Flow::trap_return);
  } else if ((bits & 0x020000f0) == 0x70) {  // hlt, bkpt, hvc, smc
    out.flow = Flow::system_call;
  } else if ((bits & 0x0fffffff) == 0x0320f003) {
    wait(out);
  } else if ((bits & 0x0ff102f0) == 0x01210000 || (bits & 0x0ff10000) == 0x03210000) {  // msr cpsr_c
    write_status(out, true);
  } else if ((bits & 0x0fb0f000) == 0x0300d000) {  // movw and movt into sp
    out.stack_write = StackWrite::replaced;
  }
}

void single_access(Instruction& out, u32 bits, bool is_immediate, u32 offset) {
  const u32 base = field(bits, 19, 16);
  out.access_memory(1);
  if (base != kSp || (bit(bits, 24) && !bit(bits, 21))) return;
  is_immediate ? write_back(out, base, bit(bits, 23), offset) : void(out.stack_write = StackWrite::computed);
}

void multiply_or_extra_access(Instruction& out, u32 bits) {
  if (field(bits, 6, 5) != 0) {  // halfwords, signed bytes and pairs
    single_access(out, bits, bit(bits, 22), field(bits, 11, 8) << 4 | field(bits, 3, 0));
  } else if (bit(bits, 24)) {  // swp and exclusive accesses
    out.access_memory(1);
    out.row.may_skip_accesses = true;
  }
}

}  // namespace

void decode_a32(Instruction& out) {
  const u32 bits = out.bits;
  if (bits >> 28 == kUnconditionalSpace) return unconditional(out, bits);
  out.conditional = bits >> 28 != kAlways;
  if ((bits & 0x0e000090) == 0x90) {
    multiply_or_extra_access(out, bits);
  } else if ((bits & 0x0d900000) == 0x01000000) {
    miscellaneous(out, bits);
  } else if (field(bits, 27, 26) == 0) {
    data_processing(out, bits);
  } else if ((bits & 0x0e000010) == 0x06000010) {  // media instructions, and udf
    out.row.undefined = (bits & 0x0ff000f0) == 0x07f000f0;
  } else if (field(bits, 27, 26) == 1) {
    single_access(out, bits, !bit(bits, 25), field(bits, 11, 0));
    if (bit(bits, 20)) load_register(out, field(bits, 15, 12), field(bits, 19, 16));
  } else if (field(bits, 27, 25) == 4) {
    transfer_multiple(out, bits);
    if (bit(bits, 22) && out.indirect) out.flow = Flow::trap_return;
  } else if (field(bits, 27, 25) == 5) {
    out.transfer(bit(bits, 24) ? Flow::call : Flow::jump, branch_target(out));
  } else if (field(bits, 27, 24) == 15) {
    out.flow = Flow::system_call;
  } else {
    coprocessor(out, bits);
  }
}

}  // namespace tally::guest
