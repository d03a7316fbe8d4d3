// What Linux puts on the stack for a signal handler on x86-64. Its own headers for this are libc's.
#pragma once

#include "native/runtime/system.h"

namespace tally::runtime {

constexpr u64 kIllegal = 4, kTrap = 5, kBus = 7, kArithmetic = 8, kKill = 9, kSegmentation = 11, kStop = 19,
              kBadSyscall = 31;

constexpr u64 bit_of(u64 signal) { return u64{1} << (signal - 1); }

constexpr u64 kFaults = bit_of(kIllegal) | bit_of(kTrap) | bit_of(kBus) | bit_of(kArithmetic) | bit_of(kSegmentation);
constexpr bool is_fault(u64 signal) { return signal != 0 && (bit_of(signal) & kFaults) != 0; }

// An action's handler.
constexpr u64 kDefault = 0;
constexpr u64 kIgnore = 1;

// An action's flags.
constexpr u64 kWithInfo = 0x4;
constexpr u64 kHasRestorer = 0x04000000;
constexpr u64 kOnOtherStack = 0x08000000;
constexpr u64 kRestarts = 0x10000000;
constexpr u64 kNoDefer = 0x40000000;
constexpr u64 kResets = 0x80000000;

// In rflags: the processor raises SIGTRAP after each instruction.
constexpr u64 kTrapFlag = 0x100;

// What the runtime must remember while a handler runs. It lives in words of the frame that the kernel does not use, and
// so follows the frame wherever the program takes it.
struct Interruption {
  static constexpr u32 kMagic = 0x594c4c54;

  u64 copy_pc;
  u64 shown_pc;
  u64 logged_pc;  // 0 if no flow was interrupted
  u64 restorer;
  u64 rsp;
  i32 uncharged;  // instructions that were charged in case the handler never returns
  u32 syscall;    // these two as in abi::Window
  u8 entry_mode;
  bool had_switched;
  bool has_faulted_on_entry;
  bool has_faulted;
  u32 magic;
  bool was_below_red_zone;  // so the handler is shown another rsp
};

// struct ucontext
struct SignalContext {
  u64 flags_and_link[2];
  u64 other_stack;
  u64 other_stack_flags;
  u64 other_stack_size;
  u64 general[15];
  u64 rsp;
  u64 rip;
  u64 flags;
  u64 rest[5];
  u64 floating_point;  // the address of that state, which follows the frame
  union {
    Interruption interruption;
    u64 reserved[8];
  };
  u64 mask;

  bool is_on_other_stack(u64 address) const { return address - other_stack < other_stack_size; }
};
static_assert(offsetof(SignalContext, interruption) == 232 && offsetof(SignalContext, mask) == 296);

struct SignalInfo {
  i32 signal;
  i32 error;
  i32 code;  // positive if the kernel sent it
  u64 address;
  u64 rest[13];
};
static_assert(sizeof(SignalInfo) == 128);

struct SignalFrame {
  u64 return_address;
  SignalContext context;
  SignalInfo info;
};

}  // namespace tally::runtime
