#pragma once

#include <optional>

#include "qemu/decode/decoder.h"

namespace tally::guest {

enum class SystemRegister : u8 {
  arm_status,  // xPSR, CPSR or PSTATE
  privilege,   // the rest are RISC-V's
  mstatus,
  mtvec,
  mepc,
  mcause,
  stvec,
  sepc,
  scause,
};

// The registers of one CPU. They can be read only on that CPU's thread, at the start of a block.
class Registers {
 public:
  virtual ~Registers() = default;

  virtual InstructionSet instruction_set() = 0;
  virtual u64 general(u32 number) = 0;
  // Nothing if this build of QEMU gives no access to it.
  virtual std::optional<u64> system(SystemRegister name) = 0;
};

}  // namespace tally::guest
