// AArch64, for Linux programs. Every instruction is four bytes. setjmp and fibers save x19-x28.
#include "qemu/plugin/decoder.h"

namespace tally::guest {
namespace {

enum Register : u32 { kFirstSaved = 19, kLastSaved = 28, kFramePointer = 29, kLink = 30, kSp = 31 };

// Returns whether the instruction is a branch or raises an exception.
bool decode_control(Instruction& out) {
  const u32 bits = out.bits;
  const auto offset = [&](int high, int low) { return 4 * sign_extend(field(bits, high, low), high - low + 1); };
  if (field(bits, 30, 26) == 0x05) {
    out.transfer(bits >> 31 != 0 ? Flow::call : Flow::jump, out.address + offset(25, 0));
  } else if (bits >> 24 == 0x54 || field(bits, 30, 26) == 0x0d) {  // b.cond, cbz, tbz
    out.transfer(Flow::jump, out.address + offset(field(bits, 30, 25) == 0x1b ? 18 : 23, 5));
    out.conditional = true;
  } else if (bits >> 25 == 0x6b) {  // br, blr and ret, also with pointer authentication
    const u32 operation = field(bits, 22, 21);
    const bool returns = operation == 2 || field(bits, 9, 5) == kLink;
    out.transfer_indirectly(operation == 1 ? Flow::call : returns ? Flow::ret : Flow::jump);
  } else if (bits >> 24 == 0xd4) {  // svc, brk
    out.flow = Flow::system_call;
  } else if (bits >> 16 == 0) {
    out.step.undefined = true;
  } else {
    return false;
  }
  return true;
}

void decode_access(Instruction& out, RegisterSets& sets) {
  const u32 bits = out.bits;
  const Access access = field(bits, 22, 22) != 0 ? Access::load : Access::store;
  const u32 base = field(bits, 9, 5);
  const bool is_pair = bits >> 25 == 0x54;
  const bool is_single = bits >> 25 == 0x7c && field(bits, 23, 23) == 0;
  out.access_memory(1);
  out.step.may_skip_accesses = !is_pair && !is_single;
  if (is_pair || is_single) sets.note(out, access, base, field(bits, 4, 0));
  if (is_pair) sets.note(out, access, base, field(bits, 14, 10), 8);
}

class Aarch64Decoder : public Decoder {
 public:
  u8 length_of(u32 /*bits*/) const override { return 4; }

  std::vector<Vector> decode(std::span<Instruction> run) const override {
    RegisterSets sets(kFirstSaved, kLastSaved);
    bool on_new_stack = false;
    for (Instruction& instruction : run) {
      const u32 bits = instruction.bits;
      const u32 source = field(bits, 9, 5);
      if ((bits & 0x0a000000) == 0x08000000) {
        decode_access(instruction, sets);
      } else if ((bits & 0xbf80001f) == 0x9100001f && source != kSp) {  // add or subtract into sp
        on_new_stack = source != kFramePointer;
      } else if (!decode_control(instruction)) {
        instruction.step.may_stop = (bits & 0x9e000000) == 0x84000000 || bits >> 19 == 0x1aa1;  // SVE accesses, dc
      }
      instruction.on_new_stack = on_new_stack;
    }
    sets.mark_whole_sets();
    return {};
  }
};

}  // namespace

std::unique_ptr<Decoder> make_aarch64_decoder() { return std::make_unique<Aarch64Decoder>(); }

}  // namespace tally::guest
