// Cortex-A and Cortex-R start a handler in a table of code, whose address is in VBAR. The slot says what kind of trap
// it was. All device interrupts share one slot.
#include <array>

#include "qemu/follow/trap_model.h"

namespace tally::guest {
namespace {

class CortexA : public TrapModel {
 public:
  using TrapModel::TrapModel;

  std::optional<bool> are_interrupts_masked() override {
    constexpr int kIrqMask = 7;
    const std::optional<u64> status = registers_.system(SystemRegister::arm_status);
    return status ? std::optional(bit(*status, kIrqMask)) : std::nullopt;
  }
};

// Eight slots of one instruction each. Most traps switch to a stack pointer of their own.
class Aarch32 : public CortexA {
 public:
  // FIQ mode has its own r8 to r11, so only r4 to r7 keep their values in every handler.
  Aarch32(Registers& registers, Code& code) : CortexA(registers, {13, 0x00f0, 384}) {
    constexpr u64 kHighVectors = 0xffff0000;
    Aarch32::add_vectors(0, code);
    Aarch32::add_vectors(kHighVectors, code);
  }

  Passage classify(const Step& step) override { return classify_by_vectors(step); }

  Trap describe(const Step& step) override {
    using enum Trap::Kind;
    constexpr std::array kKinds = {unknown, fault, system_call, fault, fault, system_call, interrupt, interrupt};
    constexpr u64 kPrefetchAbort = 3;
    const u64 slot = step.to.address / 4 % kSlots;
    Trap trap{kKinds[slot], slot};
    if (slot == kPrefetchAbort) trap.fault_address = kNoAddress;  // the last block has completed
    return trap;
  }

  std::string cause_of(const Trap& trap) const override {
    constexpr std::array kNames = {"reset",      "undefined instruction", "SVC", "prefetch abort",
                                   "data abort", "hypervisor call",       "IRQ", "FIQ"};
    return kNames[trap.number];
  }

  void add_vectors(u64 base, Code& code) const override {
    for (u32 slot = 1; slot < kSlots; slot++) code.add_vector({base + 4 * slot, slot, true});
  }

 private:
  static constexpr u32 kSlots = 8;
};

// Four groups of four slots. The group says where the trap came from.
class Aarch64 : public CortexA {
 public:
  explicit Aarch64(Registers& registers) : CortexA(registers, kAarch64Convention) {}

  Passage classify(const Step& step) override {
    const Passage passage = classify_by_vectors(step);
    return passage == Passage::trap && step.to.address % kSlotSize != 0 ? Passage::unknown : passage;
  }

  Trap describe(const Step& step) override {
    constexpr u64 kSameLevelAndStack = 1;
    const u64 slot = step.to.address / kSlotSize % kSlots;
    Trap trap{Trap::Kind::interrupt, slot};
    if (slot % 4 == 0)
      trap.kind = step.from.last.flow == Flow::system_call ? Trap::Kind::system_call : Trap::Kind::fault;
    if (slot / 4 == kSameLevelAndStack) trap.interrupted_sp = stack_pointer();
    return trap;
  }

  std::string cause_of(const Trap& trap) const override {
    constexpr std::array kNames = {"fault", "IRQ", "FIQ", "SError"};
    return trap.kind == Trap::Kind::system_call ? "SVC" : kNames[trap.number % 4];
  }

  void add_vectors(u64 base, Code& code) const override {
    for (u32 slot = 0; slot < kSlots; slot++) code.add_vector({base + kSlotSize * slot, slot});
  }

 private:
  static constexpr u32 kSlots = 16;
  static constexpr u64 kSlotSize = 128;
};

}  // namespace

std::unique_ptr<TrapModel> make_aarch32_model(Registers& registers, Code& code) {
  return std::make_unique<Aarch32>(registers, code);
}

std::unique_ptr<TrapModel> make_aarch64_model(Registers& registers) { return std::make_unique<Aarch64>(registers); }

}  // namespace tally::guest
