// On Cortex-M a handler is an ordinary function, which other code may call too. The CPU pushes a frame, puts a magic
// address (EXC_RETURN) in lr, and starts the handler. A return to that address pops the frame, or goes straight on to
// the next handler if another trap is waiting. So no instruction shows a trap or its end, but the registers do: after
// either, the stack pointer is not what the last block would have left.
#include <fmt/format.h>

#include <array>

#include "qemu/follow/trap_model.h"

namespace tally::guest {
namespace {

constexpr u32 kLr = 14;
constexpr u64 kBasicFrame = 32;
constexpr u64 kFloatingPointFrame = 104;
enum ExcReturnBit : int { kFromThread = 3, kWithoutFloatingPoint = 4 };
enum Exception : u32 { kHardFault = 3, kSecureFault = 7, kSvc = 11, kFirstInterrupt = 16 };
constexpr std::array<const char*, kFirstInterrupt> kNames = {
    "", "", "NMI", "HardFault", "MemManage", "BusFault", "UsageFault", "SecureFault",
    "", "", "",    "SVC",       "DebugMon",  "",         "PendSV",     "SysTick"};

class CortexM : public TrapModel {
 public:
  explicit CortexM(Registers& registers) : TrapModel(registers, {13, 0x0ff0, 256, true}) {}

  Passage classify(const Step& step) override {
    const Instruction& last = step.from.last;
    const Location& to = step.to;
    if (!step.from.can_reach(to.address)) return Passage::trap;
    const bool is_taken = !last.falls_through_to(to.address);
    if (!to.is_vector && !(last.indirect && is_taken)) return Passage::ordinary;
    if (last.flow == Flow::call && is_taken) return may_be_in_new_handler() ? Passage::trap : Passage::ordinary;
    const bool may_exit = step.running.is_handler() && last.indirect && last.flow != Flow::call;
    if (may_exit && has_exited(step)) return Passage::handler_exit;

    if (!(to.is_vector || to.may_start_function()) || !may_be_in_new_handler()) return Passage::ordinary;
    const bool has_frame = step.expected_sp ? stack_pointer() != *step.expected_sp : to.is_vector;
    return has_frame ? Passage::trap : Passage::ordinary;
  }

  bool is_chained(const Location& to, bool fits, std::optional<u64> handler_sp) override {
    return !fits && (to.is_vector || stack_pointer() == handler_sp) && may_be_in_new_handler();
  }

  Trap describe(const Step& step) override {
    const auto exc_return = static_cast<u32>(registers_.general(kLr));
    Trap trap;
    trap.number = exception_number().value_or(step.to.vector_number != kNone ? step.to.vector_number : 0);
    if (trap.number >= kHardFault && trap.number <= kSecureFault) {
      trap.kind = Trap::Kind::fault;
    } else if (trap.number != 0) {
      trap.kind = trap.number == kSvc ? Trap::Kind::system_call : Trap::Kind::interrupt;
    }
    trap.pushed_bytes = bit(exc_return, kWithoutFloatingPoint) ? kBasicFrame : kFloatingPointFrame;
    return trap;
  }

  std::string cause_of(const Trap& trap) const override {
    return trap.number < kFirstInterrupt ? kNames[trap.number] : fmt::format("IRQ {}", trap.number - kFirstInterrupt);
  }

  // The masks are followed from the instructions that write them, since QEMU 7.2 does not show them.
  void note_effect(const Instruction& instruction, bool in_handler) override {
    if (is_unprivileged_ && !in_handler) return;
    const bool disables = instruction.effect == SystemEffect::disable_interrupts;
    switch (instruction.effect) {
      case SystemEffect::control: is_unprivileged_ = written_by(instruction) % 2 != 0; break;
      case SystemEffect::primask: primask_ = written_by(instruction) % 2 != 0; break;
      case SystemEffect::faultmask: faultmask_ = written_by(instruction) % 2 != 0; break;
      case SystemEffect::basepri: basepri_ = written_by(instruction) % 256 != 0; break;
      case SystemEffect::basepri_max: basepri_ |= written_by(instruction) % 256 != 0; break;
      case SystemEffect::disable_interrupts:
      case SystemEffect::enable_interrupts:
        if (bit(instruction.bits, 1)) primask_ = disables;
        if (bit(instruction.bits, 0)) faultmask_ = disables;
        break;
      default: break;
    }
  }

  std::optional<bool> are_interrupts_masked() override { return primask_ || faultmask_ || basepri_; }

 private:
  // 0 in thread mode.
  std::optional<u64> exception_number() {
    const std::optional<u64> status = registers_.system(SystemRegister::arm_status);
    return status ? std::optional(*status % 512) : std::nullopt;
  }

  bool may_be_in_new_handler() {
    const u64 lr = registers_.general(kLr);
    return lr >> 8 == 0xffffff && !bit(lr, 1) && exception_number() != 0;
  }

  // Whether the running handler's indirect jump or return has gone to EXC_RETURN.
  bool has_exited(const Step& step) {
    const Instruction& last = step.from.last;
    const Activation& handler = step.running;
    const u64 sp = stack_pointer();
    const bool is_outermost = handler.frames.top().return_address == kNoAddress;
    if (!step.to.is_vector && step.to.address == handler.frames.top().return_address) return false;

    bool exited = false;
    if ((step.to.is_vector || step.to.may_start_function()) && sp != step.expected_sp && may_be_in_new_handler()) {
      // A handler that preempts this one lies further down the stack. One that follows it does not.
      exited = bit(registers_.general(kLr), kFromThread) || sp + kBasicFrame > handler.stack_top;
    } else if (!step.expected_sp || handler.has_moved || sp != *step.expected_sp) {
      exited = step.expected_sp || is_outermost || exception_number() == 0;
      if (!step.expected_sp && last.flow == Flow::jump && sp == handler.stack_top) exited = jumped_elsewhere(step);
    } else {
      // The stack pointer is unchanged both after a tail call and at the start of the next handler.
      exited = last.flow == Flow::ret
                   ? sp == handler.stack_top && may_be_in_new_handler() && step.to.may_start_function()
                   : jumped_elsewhere(step);
    }
    faultmask_ &= !exited;
    return exited;
  }

  bool jumped_elsewhere(const Step& step) {
    const u8 source = step.from.last.source;
    return source != kNoRegister ? (registers_.general(source) & ~u64{1}) != step.to.address : step.to.is_vector;
  }

  bool is_unprivileged_ = false;
  bool primask_ = false;
  bool faultmask_ = false;
  bool basepri_ = false;
};

}  // namespace

std::unique_ptr<TrapModel> make_cortex_m_model(Registers& registers) { return std::make_unique<CortexM>(registers); }

}  // namespace tally::guest
