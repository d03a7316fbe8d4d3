// A RISC-V trap changes no general register. It goes to the address in mtvec (stvec in supervisor mode), or in vectored
// mode to a table of jumps there, and leaves its cause in mcause and the interrupted address in mepc.
#include <fmt/format.h>

#include <array>

#include "qemu/follow/trap_model.h"

namespace tally::guest {
namespace {

constexpr u32 kVectoredCauses = 64;
enum Privilege : u64 { kUser = 0, kSupervisor = 1 };
enum Cause : u64 { kBreakpoint = 3, kFirstEcall = 8, kLastEcall = 11 };

constexpr std::array kInterrupts = {"", "supervisor software", "", "software", "", "supervisor timer", "", "timer",
                                    "", "supervisor external", "", "external"};
constexpr std::array kExceptions = {"misaligned fetch",
                                    "fetch fault",
                                    "illegal instruction",
                                    "breakpoint",
                                    "misaligned load",
                                    "load fault",
                                    "misaligned store",
                                    "store fault",
                                    "user ecall",
                                    "supervisor ecall",
                                    "",
                                    "ecall",
                                    "fetch page fault",
                                    "load page fault",
                                    "",
                                    "store page fault"};

class Riscv : public TrapModel {
 public:
  Riscv(Registers& registers, bool is_64_bit)
      : TrapModel(registers, riscv_convention(is_64_bit)), interrupt_flag_(u64{1} << (is_64_bit ? 63 : 31)) {}

  Passage classify(const Step& step) override {
    const Instruction& last = step.from.last;
    const Location& to = step.to;
    Passage passage = classify_by_vectors(step);
    if (last.indirect && last.source != kNoRegister) {
      const bool has_arrived = (registers_.general(last.source) & ~u64{1}) == to.address;
      passage = has_arrived ? Passage::ordinary : Passage::trap;
    }
    // Start-up code probes for a register by pointing mtvec at the instruction that follows.
    if (passage == Passage::ordinary && to.is_vector && last.row.may_stop && last.flow == Flow::next) {
      if (describe(step).fault_address == last.address) passage = Passage::trap;
    }
    return passage == Passage::trap && !is_in_vector_table(to.address) ? Passage::unknown : passage;
  }

  Trap describe(const Step& step) override {
    Trap trap{.interrupted_sp = stack_pointer()};
    const std::optional<u64> cause = read(SystemRegister::scause, SystemRegister::mcause);
    if (!cause) {
      trap.number = step.to.vector_number != kNone ? step.to.vector_number : 0;
      if (trap.number != 0) trap.kind = Trap::Kind::interrupt;
      return trap;
    }
    trap.number = *cause & ~interrupt_flag_;
    if ((*cause & interrupt_flag_) != 0) {
      trap.kind = Trap::Kind::interrupt;
    } else if (*cause == kBreakpoint || (*cause >= kFirstEcall && *cause <= kLastEcall)) {
      trap.kind = Trap::Kind::system_call;
    } else {
      trap.kind = Trap::Kind::fault;
      trap.fault_address = read(SystemRegister::sepc, SystemRegister::mepc);
    }
    return trap;
  }

  std::string cause_of(const Trap& trap) const override {
    if (trap.kind == Trap::Kind::unknown) return "";
    const bool is_interrupt = trap.kind == Trap::Kind::interrupt;
    const auto names = is_interrupt ? std::span<const char* const>(kInterrupts) : kExceptions;
    if (trap.number < names.size() && *names[trap.number] != '\0') return names[trap.number];
    return fmt::format("{} {}", is_interrupt ? "interrupt" : "exception", trap.number);
  }

  void add_vectors(u64 setting, Code& code) const override {
    const u64 base = setting & ~u64{3};
    code.add_vector({base});
    if (setting % 4 != 1) return;
    for (u32 cause = 1; cause < kVectoredCauses; cause++) code.add_vector({base + 4 * cause, cause, true});
  }

  // Each mode has an enable bit in mstatus, at the position of its own number. User mode cannot mask interrupts.
  std::optional<bool> are_interrupts_masked() override {
    const std::optional<u64> privilege = registers_.system(SystemRegister::privilege);
    const std::optional<u64> status = registers_.system(SystemRegister::mstatus);
    if (!privilege || !status) return std::nullopt;
    return *privilege != kUser && (*status >> *privilege & 1) == 0;
  }

 private:
  std::optional<u64> read(SystemRegister in_supervisor_mode, SystemRegister in_machine_mode) {
    const bool is_supervisor = registers_.system(SystemRegister::privilege) == kSupervisor;
    return registers_.system(is_supervisor ? in_supervisor_mode : in_machine_mode);
  }

  // Other modes than the two standard ones may put handlers anywhere.
  bool is_in_vector_table(u64 address) {
    const std::optional<u64> setting = read(SystemRegister::stvec, SystemRegister::mtvec);
    return !setting || *setting % 4 > 1 || address - (*setting & ~u64{3}) <= *setting % 4 * 4 * kVectoredCauses;
  }

  u64 interrupt_flag_;
};

}  // namespace

std::unique_ptr<TrapModel> make_riscv_model(Registers& registers, bool is_64_bit) {
  return std::make_unique<Riscv>(registers, is_64_bit);
}

}  // namespace tally::guest
