// RISC-V, 32 and 64 bits. There is no call or return instruction: a jump is a call if it writes a link register, and a
// return if it goes through ra or t0.
#include "qemu/decode/decoder.h"

namespace tally::guest {
namespace {

enum Register : u32 { kZero = 0, kRa = 1, kSp = 2, kT0 = 5, kT1 = 6, kFramePointer = 8 };
enum Csr : u32 { kSstatus = 0x100, kStvec = 0x105, kMstatus = 0x300, kMtvec = 0x305 };
constexpr u32 kAuipc = 0x17;

i64 branch_offset(u32 b) {
  return sign_extend(b >> 31 << 12 | field(b, 7, 7) << 11 | field(b, 30, 25) << 5 | field(b, 11, 8) << 1, 13);
}

i64 jump_offset(u32 b) {
  return sign_extend(b >> 31 << 20 | field(b, 19, 12) << 12 | field(b, 20, 20) << 11 | field(b, 30, 21) << 1, 21);
}

i64 short_branch_offset(u32 b) {
  const u32 high = field(b, 12, 12) << 8 | field(b, 6, 5) << 6 | field(b, 2, 2) << 5;
  return sign_extend(high | field(b, 11, 10) << 3 | field(b, 4, 3) << 1, 9);
}

i64 short_jump_offset(u32 b) {
  const u32 high = field(b, 12, 12) << 11 | field(b, 8, 8) << 10 | field(b, 10, 9) << 8 | field(b, 6, 6) << 7;
  const u32 low = field(b, 7, 7) << 6 | field(b, 2, 2) << 5 | field(b, 11, 11) << 4 | field(b, 5, 3) << 1;
  return sign_extend(high | low, 12);
}

i64 short_stack_change(u32 b) {
  const u32 high = field(b, 12, 12) << 9 | field(b, 4, 3) << 7 | field(b, 5, 5) << 6;
  return sign_extend(high | field(b, 2, 2) << 5 | field(b, 6, 6) << 4, 10);
}

void branch(Instruction& out, i64 offset) {
  out.transfer(Flow::jump, out.address + offset);
  out.conditional = true;
}

void write(Instruction& out, u32 rd, u32 source = kZero) {
  if (rd == kSp)
    out.stack_write = source == kSp || source == kFramePointer ? StackWrite::computed : StackWrite::replaced;
}

void add_immediate(Instruction& out, u32 rd, u32 source, i64 immediate) {
  rd == kSp&& source == kSp ? void(out.stack_change = static_cast<i32>(immediate)) : write(out, rd, source);
}

void load(Instruction& out, u32 rd) {
  out.access_memory(1);
  write(out, rd);
}

// A PLT stub links through t1, only to tell the dynamic linker which stub it is.
void jump_through(Instruction& out, const Instruction* previous, u32 link, u32 base, i64 offset) {
  const Flow flow = link != kZero && link != kT1 ? Flow::call : Flow::jump;
  if (previous != nullptr && field(previous->bits, 6, 0) == kAuipc && field(previous->bits, 11, 7) == base) {
    return out.transfer(flow, (previous->address + sign_extend(previous->bits & 0xfffff000, 32) + offset) & ~u64{1});
  }
  const bool returns = link == kZero && (base == kRa || base == kT0);
  out.transfer_indirectly(returns ? Flow::ret : flow, link != base && offset == 0 ? base : u32{kNoRegister});
  out.returns_with_frame = returns && base == kT0;
}

void system(Instruction& out) {
  switch (out.bits) {
    case 0x00000073:
    case 0x00100073: out.flow = Flow::system_call; return;  // ecall, ebreak
    case 0x10200073:
    case 0x30200073:
    case 0x70200073: return out.transfer_indirectly(Flow::trap_return);  // sret, mret, mnret
    case 0x10500073:
      out.effect = SystemEffect::wait;
      out.row.waits = true;
      break;
    default: break;
  }
  out.row.may_stop = true;
}

void csr(Instruction& out, u32 rd, u32 rs1, u32 function) {
  const u32 number = out.bits >> 20;
  const bool writes = function % 4 == 1 || rs1 != kZero;
  out.row.may_stop = true;
  out.row.undefined = writes && number >> 10 == 3;  // the register is read-only
  if (writes && (number == kMstatus || number == kSstatus)) out.effect = SystemEffect::status;
  if (function == 1 && rd != rs1 && (number == kMtvec || number == kStvec)) {
    out.write_system_register(SystemEffect::vector_base, rs1);
  }
  write(out, rd);
}

void full(Instruction& out, const Instruction* previous) {
  const u32 bits = out.bits;
  const u32 rd = field(bits, 11, 7);
  const u32 function = field(bits, 14, 12);
  const u32 rs1 = field(bits, 19, 15);
  const i64 immediate = sign_extend(bits >> 20, 12);
  switch (field(bits, 6, 0)) {
    case 0x03: return load(out, rd);
    case 0x23: return out.access_memory(1);
    case 0x07:  // floating-point and vector accesses
    case 0x27: out.row.may_skip_accesses = function == 0 || function > 4; return out.access_memory(1);
    case 0x2f: out.row.may_skip_accesses = true; return load(out, rd);  // atomics
    case 0x0f: out.row.may_stop = function == 2; return;                // cache operations, and fences
    case 0x13: return function == 0 ? add_immediate(out, rd, rs1, immediate) : write(out, rd, rs1);
    case 0x1b:
    case 0x33:
    case 0x3b: return write(out, rd, rs1);
    case kAuipc:
    case 0x37: return write(out, rd);
    case 0x63: return branch(out, branch_offset(bits));
    case 0x67: return jump_through(out, previous, rd, rs1, immediate);
    case 0x6f: return out.transfer(rd != kZero ? Flow::call : Flow::jump, out.address + jump_offset(bits));
    case 0x73: return function == 0 || function == 4 ? system(out) : csr(out, rd, rs1, function);
    default: out.row.undefined = bits == ~0U;
  }
}

void compressed(Instruction& out, const Instruction* previous, bool is_64_bit) {
  const u32 bits = out.bits;
  const u32 rd = field(bits, 11, 7);
  const u32 rs2 = field(bits, 6, 2);
  const bool second_form = bit(bits, 12);
  switch (field(bits, 1, 0) << 3 | field(bits, 15, 13)) {  // in octal: quadrant, function
    case 000: out.row.undefined = bits == 0; return;
    case 010: return add_immediate(out, rd, rd, sign_extend(field(bits, 12, 12) << 5 | rs2, 6));
    case 011: return is_64_bit ? write(out, rd, rd) : out.transfer(Flow::call, out.address + short_jump_offset(bits));
    case 012: return write(out, rd);
    case 013: return add_immediate(out, rd, rd, short_stack_change(bits));
    case 014: return;
    case 015: return out.transfer(Flow::jump, out.address + short_jump_offset(bits));
    case 016:
    case 017: return branch(out, short_branch_offset(bits));
    case 020: return write(out, rd);
    case 022: return load(out, rd);
    case 023: return is_64_bit ? load(out, rd) : out.access_memory(1);
    case 024:
      if (rs2 != kZero) return write(out, rd, second_form ? rd : rs2);  // c.add, c.mv
      if (rd != kZero) return jump_through(out, previous, second_form ? kRa : kZero, rd, 0);
      out.flow = Flow::system_call;  // c.ebreak
      return;
    default: return out.access_memory(1);
  }
}

}  // namespace

void decode_riscv(std::span<Instruction> sequence, bool is_64_bit) {
  const Instruction* previous = nullptr;
  for (Instruction& instruction : sequence) {
    instruction.row.length == 2 ? compressed(instruction, previous, is_64_bit) : full(instruction, previous);
    if (!is_64_bit) instruction.target = static_cast<u32>(instruction.target);
    previous = &instruction;
  }
}

}  // namespace tally::guest
