// How one kind of CPU enters and leaves its trap handlers. For a Linux program, signals are the traps.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "qemu/follow/activation.h"
#include "qemu/follow/code.h"
#include "qemu/follow/registers.h"

namespace tally::guest {

// How control got from one block to the next.
enum class Passage : u8 {
  ordinary,      // as the block's last instruction says
  trap,          // which hides where the last instruction went
  handler_exit,  // to whatever the handler resumes, or straight to another handler
  unknown,
};

// The block that has just run, and the state that it has left.
struct Step {
  const Block& from;
  const Location& to;
  const Activation& running;
  std::optional<u64> expected_sp;  // if the passage is ordinary; nothing if the block computes its stack pointer
};

struct Trap {
  enum class Kind : u8 { interrupt, system_call, fault, unknown };

  Kind kind = Kind::unknown;
  u64 number = 0;
  std::optional<u64> fault_address;  // of the instruction that faulted
  std::optional<u64> interrupted_sp;
  u32 pushed_bytes = 0;  // what the CPU, or the kernel for a signal, has put on the interrupted stack
};

class TrapModel {
 public:
  struct Convention {
    u32 stack_pointer;
    u32 callee_saved;     // a bit for each register
    u32 largest_context;  // an upper bound on the bytes that a kernel saves of an interrupted task
    bool handlers_return_like_functions = false;
  };

  TrapModel(Registers& registers, Convention convention) : registers_(registers), convention_(convention) {}
  virtual ~TrapModel() = default;

  const Convention& convention() const { return convention_; }
  u64 stack_pointer() { return registers_.general(convention_.stack_pointer); }
  u64 hash_callee_saved();
  // The value that a system instruction has just written.
  u64 written_by(const Instruction& instruction) { return registers_.general(instruction.source); }

  virtual Passage classify(const Step& step) = 0;
  // After a handler's exit: whether another handler has begun at `to`, which `fits` an activation or does not.
  virtual bool is_chained(const Location& to, bool /*fits*/, std::optional<u64> /*handler_sp*/) { return to.is_vector; }
  // The trap whose handler is about to start at `step.to`.
  virtual Trap describe(const Step& step) = 0;
  // Empty if the CPU has no name for it.
  virtual std::string cause_of(const Trap& trap) const = 0;

  virtual void add_vectors(u64 /*base*/, Code& /*code*/) const {}
  virtual void note_effect(const Instruction& /*instruction*/, bool /*in_handler*/) {}
  // Nothing if that is not known.
  virtual std::optional<bool> are_interrupts_masked() { return std::nullopt; }
  // In user mode: the last system call was a sigreturn, and has succeeded.
  virtual void note_signal_return() {}

 protected:
  // For a CPU whose handlers end by an instruction of their own, and whose vectors are not called as functions.
  static Passage classify_by_vectors(const Step& step);

  Registers& registers_;

 private:
  Convention convention_;
};

std::unique_ptr<TrapModel> make_cortex_m_model(Registers& registers);
std::unique_ptr<TrapModel> make_aarch32_model(Registers& registers, Code& code);
std::unique_ptr<TrapModel> make_aarch64_model(Registers& registers);
std::unique_ptr<TrapModel> make_riscv_model(Registers& registers, bool is_64_bit);
// `guest_base` is where QEMU keeps the program's address 0.
std::unique_ptr<TrapModel> make_signal_model(Registers& registers, InstructionSet set, u64 guest_base,
                                             const Code& code);

// Reads from an address that a program has chosen, and that may be bad. Returns the number of bytes read.
size_t read_guest_memory(u64 host_address, void* buffer, size_t size);

constexpr TrapModel::Convention kAarch64Convention{31, 0x3ff80000, 1024};
constexpr TrapModel::Convention riscv_convention(bool is_64_bit) { return {2, 0x0ffc0300, is_64_bit ? 1024U : 512U}; }

}  // namespace tally::guest
