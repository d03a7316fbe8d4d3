// Signals are the traps of a Linux program. QEMU delivers one as the kernel does: it pushes a frame with the old
// registers, and starts the handler with the signal's number as its argument. The handler returns to a stub that calls
// sigreturn. Several signals can come at once; then the last one's handler runs first, and ends into the one before.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <utility>

#include "qemu/follow/trap_model.h"

namespace tally::guest {
namespace {

// Where things are in the kernel's signal frame, which starts with 128 bytes of siginfo.
struct SignalAbi {
  u32 argument_register;
  u32 link_register;
  u32 word;
  u32 saved_pc;
  u32 saved_sp;
  u32 saved_argument;
};

constexpr SignalAbi kAarch64{0, 30, 8, 568, 560, 312};
constexpr SignalAbi kRiscv64{10, 1, 8, 304, 320, 384};
constexpr SignalAbi kRiscv32{10, 1, 4, 288, 296, 328};

class Signals : public TrapModel {
 public:
  Signals(Registers& registers, Convention convention, const SignalAbi& abi, u64 guest_base, const Code& code)
      : TrapModel(registers, convention), abi_(abi), guest_base_(guest_base), code_(code) {}

  Passage classify(const Step& step) override {
    const Instruction& last = step.from.last;
    const Location& to = step.to;
    if (std::exchange(is_returning_, false)) return Passage::handler_exit;
    const bool is_restart = last.flow == Flow::system_call && to.address == last.address;
    if (!step.from.can_reach(to.address) && !is_restart) return to.is_vector ? Passage::trap : Passage::unknown;
    if (!to.is_vector) return Passage::ordinary;
    // The program may also call its handler as a function.
    const bool is_signal = last.flow == Flow::call
                               ? registers_.general(abi_.link_register) != last.end()
                               : stack_pointer() != step.expected_sp.value_or(step.running.frames.top().sp);
    return is_signal ? Passage::trap : Passage::ordinary;
  }

  bool is_chained(const Location& to, bool fits, std::optional<u64> /*handler_sp*/) override {
    return to.is_vector && !fits;
  }

  // What was interrupted is in the frame of the first signal.
  Trap describe(const Step& step) override {
    constexpr int kMaxSignalsAtOnce = 64;
    u64 number = registers_.general(abi_.argument_register);
    u64 frame = stack_pointer();
    for (int i = 1; i < kMaxSignalsAtOnce; i++) {
      const u64 sp = read(frame + abi_.saved_sp);
      const bool was_called = sp == step.expected_sp || sp == step.running.frames.top().sp;
      if (!code_.is_vector(read(frame + abi_.saved_pc)) || was_called || !is_signal_frame(sp)) break;
      number = read(frame + abi_.saved_argument);
      frame = sp;
    }
    Trap trap{Trap::Kind::interrupt, 0, std::nullopt, read(frame + abi_.saved_sp)};
    const bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE;
    const u64 pc = read(frame + abi_.saved_pc);
    const Instruction& last = step.from.last;
    const bool was_sent = last.flow == Flow::system_call && (pc == last.end() || pc == last.address);
    if (is_fault && !was_sent) {
      trap.kind = Trap::Kind::fault;
      trap.fault_address = pc;
    }
    const u64 pushed = *trap.interrupted_sp - stack_pointer();
    if (pushed < kLargestSignalFrames) trap.pushed_bytes = static_cast<u32>(pushed);  // else it is on another stack
    return trap;
  }

  std::string cause_of(const Trap& /*trap*/) const override { return ""; }
  void note_signal_return() override { is_returning_ = true; }

 private:
  static constexpr u64 kLargestSignalFrames = 1 << 15;

  // The frames that have just been written are certain to be mapped, but a guess at one is not.
  bool is_signal_frame(u64 address) const {
    u64 pc = 0;
    return read_guest_memory(guest_base_ + address + abi_.saved_pc, &pc, abi_.word) == abi_.word;
  }

  u64 read(u64 address) const {
    u64 value = 0;
    std::memcpy(&value, reinterpret_cast<const void*>(guest_base_ + address), abi_.word);
    return value;
  }

  SignalAbi abi_;
  u64 guest_base_;
  const Code& code_;
  bool is_returning_ = false;
};

}  // namespace

size_t read_guest_memory(u64 host_address, void* buffer, size_t size) {
  const Descriptor memory(open("/proc/self/mem", O_RDONLY | O_CLOEXEC));
  return std::max<ssize_t>(pread(memory.get(), buffer, size, static_cast<off_t>(host_address)), 0);
}

std::unique_ptr<TrapModel> make_signal_model(Registers& registers, InstructionSet set, u64 guest_base,
                                             const Code& code) {
  if (set == InstructionSet::a64)
    return std::make_unique<Signals>(registers, kAarch64Convention, kAarch64, guest_base, code);
  const bool is_64_bit = set == InstructionSet::riscv64;
  return std::make_unique<Signals>(registers, riscv_convention(is_64_bit), is_64_bit ? kRiscv64 : kRiscv32, guest_base,
                                   code);
}

}  // namespace tally::guest
