// How a rewritten module and the copy of the runtime inside it find each other.
#pragma once

#include <asm/unistd.h>

#include "native/abi/graph.h"
#include "native/abi/layout.h"

namespace tally::abi {

// The runtime's routines for generated code. runtime/entries.S says how each is called.
enum class Routine : u8 {
  request,
  start,
  enter_from_outside,
  after_foreign_call,
  before_syscall,
  probe,
  probe_and_adjust,
  probe_keeping_flags,
  translate,
  careful_jump,
  swapped_return,
  swapped_return_keeping_flags,
  enter,
  enter_keeping_flags,
  leave_and_return,
  leave,
  signal_return,
  signal_return_end,
  count,
};

// The start of the runtime's code. The rewriter fills in the distances, which are from here.
struct RuntimeHeader {
  i64 descriptor;
  i64 return_table;  // with swapped returns: for each byte of the original code, the distance to its return point
  i64 code;
  u64 code_size;  // 0 without swapped returns
  u64 has_stacks;
  u32 routines[static_cast<int>(Routine::count)];
};

// The module's own writable data. Descriptor::words come before it.
struct ModuleState {
  u8 can_check_quickly;  // registered, and the CPU lets programs read GS
  u8 is_registered;
  u32 stray_return_site;
  u32 area;
  u32 unused;
};
static_assert(sizeof(ModuleState) == TALLY_STATE_SIZE);

enum ModuleFlag : u32 {
  kHasStacks = 1 << 0,
  kSwapsReturns = 1 << 1,
  kStandsAlone = 1 << 2,
  kIsProgram = 1 << 3,
  kIsLoader = 1 << 4,
  kLoaderIsLibc = 1 << 5,    // as musl's is, so not every file that it opens is a library
  kHasForeignLibc = 1 << 6,  // it may run beside a C library that is not rewritten
};

struct ModuleKey {
  u64 words[2];

  bool operator==(const ModuleKey&) const = default;
};

constexpr u64 kDescriptorMagic = 0x444f4d594c4c4154 + TALLY_ABI_VERSION;

struct Descriptor {
  u64 magic = kDescriptorMagic;
  ModuleKey key{};  // differs for each original and each way of rewriting it
  u32 flags = 0;
  u32 address = 0;  // of this descriptor
  u32 image_size = 0;
  u32 runtime = 0;
  Range copy;
  u32 area = 0;  // where in a window the code expects its counters
  u32 area_size = 0;
  u32 sites = 0;  // from the start of the area
  u32 first_word = 0;
  Array<u32> words;        // addresses, to be stored from `first_word` on once the load address is known
  Array<u32> area_fields;  // the fields of the copy that hold places in the area, in case it must move
  Array<u8> packed_graph;  // compressed, for raw profiles
  Array<BlockHeat> heat;   // that it was tuned with
  Array<u8> graph_bytes;

  bool has(u32 any_of) const { return (flags & any_of) != 0; }
  const Graph& graph() const { return *reinterpret_cast<const Graph*>(graph_bytes.begin()); }
};

// The data segment starts with the descriptor, and has the program headers this far in.
constexpr u32 kProgramHeadersOffset = 256;
static_assert(sizeof(Descriptor) <= kProgramHeadersOffset);

// The last bytes of a rewritten file.
struct Trailer {
  u64 descriptor_offset = 0;
  u64 magic = kDescriptorMagic;
};

// Library functions that need the runtime's attention before or after a call.
enum class CallHook : u8 {
  none,
  sets_handler,
  ends_process,
  clones,
  protects_memory,
  switches_stack,
  takes_code_address,
  gives_code_address,  // this and the next come after the call
  gives_backtrace,
};

constexpr bool is_loader_syscall(u64 number) {
  return number == __NR_mmap || number == __NR_munmap || number == __NR_fstat;
}

// Whether the runtime must see this system call.
constexpr bool is_hooked_syscall(u64 number) {
  switch (number) {
    case __NR_clone:
    case __NR_clone3:
    case __NR_fork:
    case __NR_vfork:
    case __NR_execve:
    case __NR_execveat:
    case __NR_exit:
    case __NR_exit_group:
    case __NR_rt_sigaction:
    case __NR_rt_sigreturn:
    case __NR_arch_prctl:
    case __NR_mprotect:
    case __NR_open:
    case __NR_openat:
    case __NR_readlink:
    case __NR_readlinkat:
    case __NR_stat:
    case __NR_newfstatat:
    case __NR_statx: return true;
    default: return false;
  }
}

}  // namespace tally::abi
