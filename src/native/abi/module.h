// How a rewritten module and the copy of the runtime inside it find each other.
#pragma once

#include <asm/unistd.h>

#include <cstddef>

#include "native/abi/graph.h"
#include "native/abi/layout.h"

namespace tally::abi {

enum class Routine : u8 { TALLY_ROUTINES, count };

// The start of the runtime's code. The rewriter fills in the distances, which are from here.
struct RuntimeHeader {
  i64 descriptor;
  i64 return_table;  // with swapped returns: for each byte of the original code, the distance to its return point
  i64 code;
  u64 code_size;  // 0 without swapped returns
  bool has_stacks;
  bool has_clock;
  bool shares_returns;
  alignas(8) u32 routines[static_cast<int>(Routine::count)];
};
static_assert(offsetof(RuntimeHeader, routines) == TALLY_HEADER_SIZE);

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
  kHasClock = 1 << 7,        // it counts instructions as they run, for regions and timelines
  kIsUncounted = 1 << 8,     // it has no copy, only the runtime, so that its libraries can be counted
  kSharesReturns = 1 << 9,   // it swaps returns, also in calls to and from other modules that do
  kKeepsHeaders = 1 << 10,   // a static program whose unwinder reads AT_PHDR again and again
  kHasAllocator = 1 << 11,   // --heap has found one in it
};

// A jump in the original code that leads into the copy.
struct Trampoline {
  u32 address = 0;
  u32 function = 0;
  u8 size = 0;
  u8 jump[5] = {};
  u8 original[5] = {};
  u8 padding = 0;
};

// A function that --region names.
struct RegionFunction {
  u32 function = 0;
  u32 name = 0;  // an index into Descriptor::region_names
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
  u32 runtime = 0;
  Range copy;
  Range added;        // the segments that the original does not have
  u64 link_base = 0;  // the link-time address from which all the others count
  u64 image_size = 0;
  u64 file_shift = 0;      // how much further into the file the original's segments are
  u64 file_offset = 0;     // of this descriptor
  u32 entry = 0;           // the original's
  Range original_headers;  // the program headers: those of the original, if it loads them
  Range loader_headers;    // and those of all segments, for the loader and unwinders
  u32 area = 0;            // where in a window the code expects its counters
  u32 area_size = 0;
  u32 sites = 0;  // from the start of the area
  u32 first_word = 0;
  Array<u32> words;                   // addresses, to be stored from `first_word` on once the load address is known
  Array<u32> area_fields;             // the fields of the copy that hold places in the area, in case it must move
  Array<u32> call_fields;             // the displacements of direct calls and jumps to the start of another function
  Array<Trampoline> trampolines;      // by address; a stand-alone copy has them in place from the start
  Array<Range> jump_tables;           // one for each of Graph::tables
  Array<u8> packed_graph;             // compressed, for a stand-alone copy's profiles
  Array<BlockFrequency> frequencies;  // that it was tuned with
  Array<RegionFunction> region_functions;  // by function
  Array<char> region_names;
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

// Which arguments of an allocator's function hold what; each is a position from 1, or 0 for none.
struct Allocator {
  u32 size : 3 = 0;  // 0 if it only frees
  u32 count : 3 = 0;
  u32 freed : 3 = 0;
  u32 result : 3 = 0;   // where the address is stored, if it is not returned
  u32 is_text : 1 = 0;  // `size` is a string that it copies
  u32 unused : 19 = 0;
};

// Whether the runtime must see this system call before it is made, or its result. They fill Window::hooks_before and
// Window::hooks_after, which the code of every system call looks at.
constexpr bool is_always_hooked_before(u64 number) {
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
    case __NR_prctl:
    case __NR_seccomp:
    case __NR_unshare:
    case __NR_setns:
    case __NR_chroot:
    case __NR_mlockall:
    case __NR_mmap:
    case __NR_mremap:
    case __NR_munmap:
    case __NR_mprotect:
    case __NR_pkey_mprotect: return true;
    default: return false;
  }
}

// These matter only while the process has a descriptor that the runtime watches.
constexpr bool takes_watched_descriptor(u64 number) {
  switch (number) {
    case __NR_read:
    case __NR_pread64:
    case __NR_lseek:
    case __NR_write:
    case __NR_writev:
    case __NR_pwrite64:
    case __NR_pwritev:
    case __NR_pwritev2:
    case __NR_close:
    case __NR_close_range:
    case __NR_dup2:
    case __NR_dup3: return true;
    default: return false;
  }
}

constexpr bool is_hooked_after(u64 number) {
  switch (number) {
    case __NR_open:
    case __NR_openat:
    case __NR_openat2:
    case __NR_readlink:
    case __NR_readlinkat:
    case __NR_stat:
    case __NR_fstat:
    case __NR_newfstatat:
    case __NR_statx:
    case __NR_mmap:
    case __NR_munmap:
    case __NR_execve:
    case __NR_execveat:
    case __NR_wait4:
    case __NR_waitid:
    case __NR_getrandom: return true;
    default: return false;
  }
}

}  // namespace tally::abi
