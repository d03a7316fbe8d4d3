// All that the plugin knows about a CPU. A new one is a file that implements Decoder.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "binary/symbols/firmware_image.h"
#include "qemu/protocol/ledger.h"

namespace tally::guest {

enum class Flow : u8 { next, jump, call, ret, trap_return, system_call };

// What can lead to a trap vector.
enum VectorKind : u8 {
  kNoVector = 0,
  kFaults = 1,
  kInterrupts = 2,
  kAnyTrap = kFaults | kInterrupts,
  kBadAccessSignal = 4,
  kIllegalSignal = 8,
};

struct Vector {
  u64 address = 0;
  VectorKind kind = kAnyTrap;
  u32 number = 0;
  bool only_if_jump = false;  // it may lie past the end of a table of jumps
};

enum class Access : u8 { none, store, load };

struct Instruction {
  u64 address = 0;
  u32 bits = 0;
  Step step{};

  Flow flow = Flow::next;
  bool conditional = false;
  bool indirect = false;
  u64 target = 0;  // of a direct jump or call

  // Set on one access of a run that saves or restores all callee-saved registers: always that of the same register.
  Access register_set = Access::none;
  u8 register_offset = 0;  // of that register's slot, from the instruction's first access

  // These two look back over the run that leads here.
  bool on_new_stack = false;  // the stack pointer has been replaced
  bool edits_return = false;  // the return address may not be the caller's

  bool invites_trap = false;  // it cannot be refused, or may let a waiting interrupt in
  bool sets_resume_address = false;
  bool steps_over_fault = false;  // it moves the resume address on by an instruction

  u64 end() const { return address + step.length; }
  bool falls_through() const { return flow == Flow::next || flow == Flow::system_call || conditional; }

  void transfer(Flow kind, u64 to) {
    flow = kind;
    target = to;
  }
  void transfer_indirectly(Flow kind) {
    flow = kind;
    indirect = true;
  }
  void access_memory(int count) {
    step.may_stop = true;
    step.accesses = static_cast<u8>(count);
  }
};

inline Instruction undecoded(u64 address, u32 bits, u8 length) {
  return {.address = address, .bits = length == 2 ? bits & 0xffff : bits, .step = {.length = length}};
}

class Decoder {
 public:
  virtual ~Decoder() = default;

  // From the instruction's first two bytes.
  virtual u8 length_of(u32 bits) const = 0;

  // Fills in a run of instructions of which each falls through to the next, given their addresses, bits and lengths.
  // Returns the trap vectors that the run installs.
  virtual std::vector<Vector> decode(std::span<Instruction> run) const = 0;

  // The trap vectors that an image lists as data.
  virtual std::vector<Vector> vectors_in(const Image& /*image*/) const { return {}; }

  // Whether a handler ends by an ordinary return instruction.
  virtual bool handlers_return_like_functions() const { return false; }
};

std::unique_ptr<Decoder> make_thumb_decoder();
std::unique_ptr<Decoder> make_riscv_decoder(bool is_64_bit);
std::unique_ptr<Decoder> make_aarch64_decoder();

constexpr u32 field(u32 bits, int high, int low) { return bits >> low & ((2U << (high - low)) - 1); }
constexpr i64 sign_extend(u64 value, int width) { return static_cast<i64>(value << (64 - width)) >> (64 - width); }

// Finds the places in a run where a whole set of registers is stored or loaded through one base register.
class RegisterSets {
 public:
  RegisterSets(u32 first, u32 last) : whole_((2U << last) - (1U << first)), last_(last) {}

  void note(Instruction& instruction, Access access, u32 base, u32 reg, u32 offset = 0) {
    u32& seen = seen_[access == Access::load ? 1 : 0][base];
    seen |= 1U << reg;
    if (reg == last_) candidates_.push_back({&instruction, access, static_cast<u8>(offset), &seen});
  }

  // Returns whether there are any.
  bool mark_whole_sets(Access only = Access::none) const {
    bool any = false;
    for (const Candidate& candidate : candidates_) {
      if ((*candidate.seen & whole_) != whole_ || (only != Access::none && candidate.access != only)) continue;
      any = true;
      candidate.instruction->register_set = candidate.access;
      candidate.instruction->register_offset = candidate.offset;
    }
    return any;
  }

 private:
  struct Candidate {
    Instruction* instruction;
    Access access;
    u8 offset;
    const u32* seen;
  };

  u32 whole_;
  u32 last_;
  u32 seen_[2][32]{};
  std::vector<Candidate> candidates_;
};

}  // namespace tally::guest
